"""A merge that is too large for memory is divided into parts, and gives what it would have given whole."""

import random
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyiceberg_planutil import MicroBatchPlanner, SourceBatch, merge_once
from pyiceberg_planutil.sinks import merge, parts
from pyiceberg_planutil.writing import sorting
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.compaction import data_files, local, stored_files
from tests.support.writing import NO_WAIT, at_call, named_files, read, served

KEYS = {  # The values of the columns a and b for a number. Quick hashes see only the ends and the middle of a text.
    "long": (("long", "long"), ["a"], lambda n: (n * 2**40 - 2**44, 0)),
    "double": (("double", "long"), ["a"], lambda n: (float(n), 0)),
    "short text": (("string", "long"), ["a"], lambda n: ("x" * (n % 12) + str(n), 0)),
    "alike texts": (("string", "long"), ["a"], lambda n: (f"{'x' * 10}{n:03}{'x' * 40}", 0)),
    "composite": (("string", "int"), ["a", "b"], lambda n: (str(n % 3), n // 3)),
}


@pytest.fixture
def _divided(monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 1000)


@settings(max_examples=15)
@given(st.randoms(use_true_random=True), st.sampled_from(list(KEYS)), st.sampled_from([2, 3]), st.booleans())
def test_any_division_gives_the_rows_that_a_dictionary_would(rng, kind, format_version, has_version):
    (a, b), key, key_values = KEYS[kind]
    with (
        TemporaryDirectory() as folder,
        sqlite_catalog(Path(folder)) as catalog,
        patch.object(parts, "PART_BYTES", rng.choice([1000, 5000, 10**9])),
        patch.multiple(merge, _ROWS_IN_MEMORY=0, _CARRIED_IN_MEMORY=0),
        patch.object(sorting, "_RUN_BYTES", 200),
    ):
        writer = TableWriter.create(catalog, schema_of(a=a, b=b, at="long", note="string"), version=format_version)
        table, expected = served(writer), {}
        for batch in range(3):
            has_note, rows = rng.random() < 0.5, []
            for ordinal, number in enumerate(rng.choices(range(60), k=50)):
                row = dict(zip("ab", key_values(number), strict=True), at=rng.randrange(10**9))
                row |= {"note": f"{batch} {ordinal}"} if has_note else {}
                rows.append((number, row, rng.choice(["INSERT", "INSERT", "DELETE"]), ordinal))
            before = dict(expected)
            for number, row, change, _ in sorted(rows, key=lambda one: one[1]["at"]) if has_version else rows:
                if not has_version or row["at"] >= before.get(number, row)["at"]:
                    expected[number] = {"note": before.get(number, {}).get("note")} | row
                    if change == "DELETE":
                        del expected[number]
            labelled = [row | {"_change_type": change, "_change_ordinal": at} for _, row, change, at in rows]
            batches = pa.Table.from_pylist(rng.sample(labelled, len(labelled))).to_batches(rng.choice([7, 50]))

            merge_once(
                table, SourceBatch("s", batch), pa.Table.from_batches(batches), key, "at" if has_version else None
            )

            wanted = [(row["a"], row["b"], row["at"], row["note"]) for row in expected.values()]
            assert Counter(read(table)) == Counter(wanted)


@pytest.mark.usefixtures("_divided")
def test_rows_keep_their_order_and_their_ids_beside_a_rival(create):
    writer = create(schema_of(id="long", n="long", text="string"), version=3, properties=NO_WAIT)
    writer.append({"id": range(50), "n": [0] * 50, "text": list(map(str, range(50)))})

    def rival():
        merge_once(served(writer), SourceBatch("rival", 0), pa.table({"id": [7], "text": ["rival"]}), "id")

    ids, table = random.Random(0).sample(range(60), 60), served(writer, meanwhile=at_call(2, rival))
    merge_once(table, SourceBatch("s", 0), pa.table({"id": ids, "n": [1] * 60}), "id")

    *_, written = files = sorted(data_files(writer), key=lambda file: file.record_count)
    assert [file.record_count for file in files] == [1, 50, 60]
    assert pq.read_table(local(written.file_path))["id"].to_pylist() == ids
    kept = {row[0]: row[1:] for row in read(table, "id", "n", "text", "_row_id", where="id < 50")}
    assert kept == {number: (1, "rival" if number == 7 else str(number), number) for number in range(50)}
    assert stored_files(table) == named_files(table)


@pytest.mark.usefixtures("_divided")
@pytest.mark.parametrize("keys", [1, 5])
def test_few_keys_with_many_old_rows(writer, monkeypatch, keys):
    writer.append({"id": [number % keys for number in range(500)] + [9], "text": ["old"] * 501})
    finer, divisions = parts.Parts.finer, []
    monkeypatch.setattr(parts.Parts, "finer", lambda *given: divisions.append(1) or finer(*given))

    merge_once(writer.table, SourceBatch("s", 0), pa.table({"id": range(keys), "text": ["new"] * keys}), "id")

    assert read(writer.table) == [*((number, "new") for number in range(keys)), (9, "old")]
    assert 1 <= len(divisions) <= 2
    assert stored_files(writer.table) == named_files(writer.table)


@pytest.mark.usefixtures("_divided")
def test_a_repeat_in_any_part_is_refused_and_leaves_nothing(writer):
    before = stored_files(writer.table)
    with pytest.raises(ValueError, match=r"several rows with \{'id': 41\}"):
        merge_once(writer.table, SourceBatch("s", 0), pa.table({"id": [*range(60), 41], "text": ["a"] * 61}), "id")
    assert stored_files(writer.table) == before


@pytest.mark.usefixtures("_divided")
def test_a_copy_whose_source_appends_first_and_deletes_afterwards(writer, create, tmp_path):
    copy = create(writer.table.schema(), name="copy").table

    def sync(change=lambda rows: rows):
        for batch in MicroBatchPlanner(writer.table, changes=True).batches(checkpoint=tmp_path / "progress"):
            merge_once(copy, batch, change(batch.plan.to_arrow()), "id")
            batch.commit()

    writer.append(*({"id": range(start, 40, 2), "text": ["old"] * 20} for start in (0, 1)))
    sync()
    old = data_files(writer)
    writer.append({"id": range(30), "text": ["new"] * 30})
    writer.delete(*old)
    with pytest.raises(ValueError, match="lack _change_type"):
        sync(lambda rows: rows.select(["id", "text"]).filter(pc.field("id") >= 30))
    sync()
    assert read(copy) == read(writer.table)
