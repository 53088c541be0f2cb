"""A keyed copy has its source's rows and columns, or an error names the cause and a way on."""

import re
from contextlib import nullcontext
from datetime import date, datetime, timezone
from itertools import count
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyiceberg.types import DateType, IntegerType, ListType, LongType, NestedField, StringType, StructType, UUIDType

from pyiceberg_planutil import (
    CheckpointError,
    MicroBatchPlanner,
    ReadLimit,
    SourceBatch,
    TableCheckpoint,
    UnsupportedError,
    append_once,
    merge_once,
    pair_updates,
    plan_changes,
    plan_scan,
)
from testbed.lying import COMMIT_LIES
from testbed.tables import schema_of
from tests.support.engines import python
from tests.support.manual import ROOT, code_in, sample_table
from tests.support.writing import NO_WAIT, read, served


@pytest.fixture
def source(create):
    return create(schema_of(id="long", v="string"))


@pytest.fixture
def copy(create):
    return create(schema_of(id="long", v="string"), properties=NO_WAIT).table


def put(source, *rows):
    """Append a file, and give it."""
    file = source.data_file({"id": [row[0] for row in rows], "v": [row[1] for row in rows]})
    source.append(file)
    return file


def sync(source, copy, files=None, rows=lambda batch: batch.plan, checkpoint=None, merge=None, **options):
    planner = MicroBatchPlanner(source.table, **{"changes": True} | options)
    for batch in planner.batches(ReadLimit(files), checkpoint=checkpoint or TableCheckpoint(copy, "copy")):
        merge_once(copy, batch, rows(batch), "id", **merge or {})
        batch.commit()


def with_time(batch, clock=count()):  # noqa: B008
    rows = batch.plan.to_arrow()
    return rows.append_column("at", pa.repeat(datetime.fromtimestamp(next(clock), timezone.utc), len(rows)))


class TestASourceThatRepeatsAKey:
    @pytest.mark.parametrize("rows", [lambda batch: batch.plan, with_time], ids=["as they are", "with a time"])
    @pytest.mark.parametrize("removed", ["old", "new"])
    def test_for_a_while(self, source, copy, rows, removed):
        files = {"old": put(source, (1, "old"))}
        sync(source, copy, rows=rows, merge={"follow_schema": True})
        files["new"] = put(source, (1, "new"))
        source.delete(files[removed])
        sync(source, copy, rows=rows)
        assert read(copy, "id", "v") == read(source.table)

    def test_whose_old_row_the_copy_never_had(self, source, copy):
        old = put(source, (1, "old"))
        sync(source, copy, start="latest")
        put(source, (1, "new"))
        source.delete(old)
        sync(source, copy)
        assert read(copy) == [(1, "new")]

    @pytest.mark.parametrize("syncs_between", [False, True])
    def test_with_the_same_version(self, create, syncs_between):
        source, copy = (create(schema_of(id="long", v="string", at="long")) for _ in range(2))
        old, new = (source.data_file({"id": [1], "v": [text], "at": [5]}) for text in ("old", "new"))
        for number, change in enumerate([source.append, source.append, source.delete, source.delete]):
            change([old, new][number % 2])
            if number != 1 or syncs_between:
                sync(source, copy.table, merge={"version": "at"})
            if number >= 2:
                assert read(copy.table) == read(source.table)

    def test_with_a_higher_version_that_it_takes_back(self, source, copy):
        put(source, (1, "a"))
        sync(source, copy)
        source.delete(put(source, (1, "b")))
        sync(source, copy, merge={"version": "v"})
        assert read(copy) == [(1, "a")]

    def test_in_changes_that_come_from_no_stream(self, source, copy):
        old = put(source, (1, "old"))
        merge_once(copy, SourceBatch("s", 0), plan_changes(source.table), "id")
        before = source.table.metadata.current_snapshot_id
        put(source, (1, "new"))
        source.delete(old)
        rows = plan_changes(source.table, from_snapshot_id_exclusive=before).to_arrow()
        merge_once(copy, SourceBatch("s", 1), rows.drop_columns("_commit_snapshot_id"), "id")
        assert read(copy) == [(1, "new")]

    def test_at_a_batchs_end_is_refused_until_the_source_is_mended(self, source, copy, tmp_path):
        old = put(source, (1, "old"))
        sync(source, copy, checkpoint=tmp_path / "first")
        put(source, (1, "new"), (2, "b"))
        with pytest.raises(ValueError, match=r"several rows with \{'id': 1\}") as error:
            sync(source, copy, checkpoint=tmp_path / "first")
        source.delete(old)
        sync(source, copy, checkpoint=tmp_path / "second", start=re.search("start='(.*)'", str(error.value))[1])
        assert read(copy) == [(1, "new"), (2, "b")]

    @pytest.mark.parametrize("changes", [False, True])
    def test_in_a_first_load_needs_a_version(self, source, copy, changes):
        for text in "1st", "2nd", "3rd":
            put(source, (1, text))
        with pytest.raises(ValueError, match=r"several rows with \{'id': 1\}.*version="):
            sync(source, copy, 1, changes=changes)
        sync(source, copy, 1, changes=changes, merge={"version": "v"})
        assert read(copy) == [(1, "3rd")]

    def test_in_later_appends_keeps_the_last(self, source, copy):
        for text in "first", "second", "third":
            put(source, (1, text))
        sync(source, copy, 1, changes=False, start="earliest")
        assert read(copy) == [(1, "third")]

    def test_with_deletes_that_have_only_keys_is_refused(self, source, copy):
        def without_old_values(batch):
            rows = batch.plan.to_arrow()
            return rows.set_column(1, "v", pc.if_else(pc.equal(rows["_change_type"], "INSERT"), rows["v"], None))

        old = put(source, (1, "old"))
        sync(source, copy)
        put(source, (1, "new"))
        source.delete(old)
        with pytest.raises(ValueError, match=r"which of several rows with \{'id': 1\}"):
            sync(source, copy, rows=without_old_values)


@pytest.mark.parametrize("start", ["snapshot", "earliest"])
def test_a_stream_with_no_checkpoint_may_start_again(source, copy, start):
    for text in "ab":
        source.table.upsert(pa.table({"id": [1, 2], "v": [text] * 2}, source.table.schema().as_arrow()), ["id"])
        put(source, (ord(text), text))
        for batch in MicroBatchPlanner(source.table, changes=True, start=start).batches(ReadLimit(1)):
            merge_once(copy, batch, batch.plan, "id")
        assert read(copy) == read(source.table)


def test_updates_whose_old_rows_were_left_out(source, copy):
    def after_images(batch):
        return pair_updates(batch.plan.to_arrow(), "id").filter(pc.field("_change_type") != "UPDATE_BEFORE")

    file = put(source, (1, "a"), (2, "b"))
    sync(source, copy)
    source.commit("overwrite", [source.data_file({"id": [1], "v": ["c"]})], [file])
    sync(source, copy, rows=after_images)
    assert read(copy) == [(1, "c")]


def test_batches_in_reverse_are_refused(source, copy):
    put(source, (1, "old"))
    put(source, (1, "new"))
    first, second = MicroBatchPlanner(source.table, start="earliest").batches(ReadLimit(1))
    merge_once(copy, second, second.plan, "id")
    with pytest.raises(CheckpointError, match="in order"):
        merge_once(copy, first, first.plan, "id")
    assert read(copy) == [(1, "new")]


LOSSES_OF_THE_LABELS = {
    "select": (lambda rows: rows.select(["id", "v"]), "id"),
    "filter": (lambda rows: rows.select(["id", "v"]).filter(pc.field("id") < 3), "id"),
    "transform": (lambda rows: pa.table({"id": rows["id"], "v": pc.utf8_upper(rows["v"])}), "id"),
    "rename": (lambda rows: pa.table({"number": rows["id"], "v": rows["v"]}), "number"),
}


@pytest.mark.parametrize("loss", LOSSES_OF_THE_LABELS)
def test_a_delete_that_has_lost_its_label_is_refused(source, create, loss):
    (change, key), copy = LOSSES_OF_THE_LABELS[loss], create(schema_of(id="long", number="long", v="string")).table

    def sync():
        for batch in MicroBatchPlanner(source.table, changes=True).batches(checkpoint=TableCheckpoint(copy, "copy")):
            merge_once(copy, batch, change(batch.plan.to_arrow()), key)

    file = put(source, (1, "a"))
    sync()
    put(source, (2, "b"), (3, "c"))
    source.delete(file)
    with pytest.raises(ValueError, match=r"lack _change_type.*': 1\}"):
        sync()


def test_totals_are_upserts_even_of_a_batch_that_deletes(create):
    source, totals = (create(schema_of(kind="string", n="long")) for _ in range(2))
    rows = {"kind": ["a", "a", "b"], "n": [5, 5, 1]}
    first, _ = files = source.data_file(rows), source.data_file(rows)
    for change in lambda: source.append(*files), lambda: source.delete(source.position_deletes({first: [0]})):
        change()
        sums = plan_scan(source.table.scan()).to_arrow().group_by("kind").aggregate([("n", "sum")])
        planner = MicroBatchPlanner(source.table, changes=True)
        for batch in planner.batches(checkpoint=TableCheckpoint(totals.table, "totals")):
            merge_once(totals.table, batch, sums.rename_columns(["kind", "n"]), "kind")
    assert read(totals.table) == [("a", 15), ("b", 2)]


def test_the_example_of_totals():
    assert python("examples/running_totals.py").splitlines() == ["equal: True"] * 3


class TestTheReadmesCopy:
    @pytest.fixture
    def source(self, create):
        table = sample_table(create)
        with table.update_schema() as update:
            update.add_column("price", IntegerType())
            update.add_column("cost", IntegerType())
            update.add_column("home", StructType(NestedField(1, "city", "string"), NestedField(2, "zip", "int")))
            update.add_column("stops", ListType(1, StructType(NestedField(2, "at", "int")), False))
        return table

    @staticmethod
    def append(table):
        values = {"int": 7, "long": 2**40, "string": "new"}

        def value(field):
            if isinstance(kind := field.field_type, ListType):
                return [value(kind.element_field)]
            if isinstance(kind, StructType):
                return {member.name: value(member) for member in kind.fields}
            return field.field_id if str(kind) == "int" else values[str(kind)]

        row = {field.name: value(field) for field in table.schema().fields}
        row |= {"id": 10 + len(table.snapshots()), "kind": "click"}
        table.append(pa.Table.from_pylist([row], table.schema().as_arrow()))

    @pytest.mark.parametrize(
        "changes",
        [
            [("add_column", "note", StringType())],
            [("add_column", ("home", "street"), StringType())],
            [("rename_column", "price", "amount")],
            [("rename_column", "home", "place"), ("rename_column", "place.zip", "code")],
            [("rename_column", "stops.element.at", "when")],
            [("rename_column", "price", "x"), ("rename_column", "cost", "price"), ("rename_column", "x", "cost")],
            [("rename_column", "price", "amount"), ("add_column", "price", StringType())],
            [("delete_column", "price"), ("delete_column", "home.zip")],
            [("delete_column", "price"), ("add_column", "price", LongType())],
            [("update_column", "price", LongType()), ("update_column", "stops.element.at", LongType())],
        ],
        ids=str,
    )
    def test_follows_changes_of_columns(self, source, changes):
        [code] = (block for block in code_in(ROOT / "README.md") if "merge_once" in block)
        for step in [], changes, []:
            for name, *arguments in step:
                getattr(source.update_schema(), name)(*arguments).commit()
            self.append(source)
            exec(code, names := {"table": source})
            found, wanted = (plan_scan(t.scan()).to_arrow().sort_by("id") for t in (names["copy"], source))
            assert found.to_pylist() == wanted.append_column("length", pc.utf8_length(wanted["text"])).to_pylist()


class TestWithoutFollowSchema:
    @pytest.fixture(autouse=True)
    def _synced(self, source, copy):
        put(source, (1, "old"))
        sync(source, copy)

    def test_a_renamed_column_is_refused_until_the_copy_has_it_too(self, source, copy):
        source.table.update_schema().rename_column("v", "w").commit()
        source.append({"id": [2], "w": ["new"]})
        copy.update_schema().add_column("w", StringType()).commit()
        for merge in {}, {"follow_schema": True}:
            with pytest.raises(ValueError, match=r"renamed the column v to w.*drop that"):
                sync(source, copy, merge=merge)
        copy.update_schema().delete_column("w").commit()
        copy.update_schema().rename_column("v", "w").commit()
        sync(source, copy)
        assert read(copy, "id", "w") == [(1, "old"), (2, "new")]

    def test_a_column_that_was_dropped_and_added_again_is_refused(self, source, copy):
        source.table.update_schema().delete_column("v").commit()
        source.table.update_schema().add_column("v", StringType()).commit()
        put(source, (2, "new"))
        with pytest.raises(ValueError, match=r"dropped and added again.*follow_schema=True"):
            sync(source, copy)
        sync(source, copy, merge={"follow_schema": True})
        assert read(copy) == [(1, None), (2, "new")]


@pytest.mark.parametrize("lie", COMMIT_LIES)
def test_a_schema_is_changed_once_whatever_the_catalog_answers(create, made_up, lie):
    table = served(create(schema_of(id="long"), properties=NO_WAIT), commits=[lie])
    assert append_once(table, next(made_up), pa.table({"id": [1], "new": ["a"]}), follow_schema=True)
    assert (read(table), len(table.schemas())) == ([(1, "a")], 2)


@pytest.mark.parametrize("frame", ["to_pandas", "to_polars"])
def test_a_new_column_gets_its_sources_type_through_a_frame(source, copy, frame):
    source.table.update_schema().add_column("n", LongType()).add_column("u", UUIDType()).commit()
    source.append({"id": [1, 2], "n": [7, None], "u": [UUID(int=1).bytes, None]})
    sync(source, copy, rows=lambda batch: getattr(batch.plan, frame)(), merge={"follow_schema": True})
    assert (copy.schema().fields, read(copy)) == (source.table.schema().fields, read(source.table))


@pytest.mark.parametrize("version", [2, 3])
def test_a_new_columns_default_reaches_the_old_rows_of_a_copy_in_format_v3(create, version):
    source, copy = (
        create(schema_of(id="long", v="string"), version=3),
        served(create(schema_of(id="long"), version=version)),
    )
    put(source, (1, "a"))
    sync(source, copy, merge={"follow_schema": True})
    source.table.update_schema().add_column("day", DateType(), default_value=date(2027, 1, 1)).commit()
    source.append({"id": [2], "day": [None]})
    with pytest.raises(UnsupportedError, match="day has a default") if version == 2 else nullcontext():
        sync(source, copy, merge={"follow_schema": True})
        assert read(copy) == read(source.table) == [(1, "a", date(2027, 1, 1)), (2, None, None)]


def test_new_columns_of_the_rows_get_types_that_hold_them(create, made_up):
    table = create(schema_of(home=StructType(NestedField(9, "zip", "long")))).table
    rows = {
        "home": [{"zip": 1.0, "city": "a"}],
        "at": pa.array([10**9], pa.timestamp("ns", "Europe/Paris")),
        "time": pa.array([1000], pa.time64("ns")),
        "n": pa.array([2**32 - 1], pa.uint32()),
        "tags": pa.array([[{"kind": "a"}]]),
        "kind": pa.array(["a"]).dictionary_encode(),
    }
    append_once(table, next(made_up), pa.table(rows), follow_schema=True)
    assert read(table) == [tuple(pa.table(rows).to_pylist()[0].values())]
    with pytest.raises(ValueError, match="Cannot add the column wait"):
        append_once(table, next(made_up), pa.table({"wait": pa.array([1], pa.duration("s"))}), follow_schema=True)


def test_a_copy_keeps_the_column_that_it_is_partitioned_by(source, create):
    copy = create(schema_of(id="long", v="string"), partition_by=["v"]).table
    put(source, (1, "a"))
    sync(source, copy)
    source.table.update_schema().delete_column("v").commit()
    source.append({"id": [2]})
    with pytest.raises(ValueError, match="partitioned or sorted"):
        sync(source, copy, merge={"follow_schema": True})
    sync(source, copy)
    assert read(copy) == [(1, "a"), (2, None)]
