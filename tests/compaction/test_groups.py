"""Which files go together, what planning says of it, and the options. Conformance compares the groups with Java's."""

from unittest.mock import patch

import numpy as np
import pytest

from pyiceberg_planutil.compaction import plan_compaction
from testbed.tables import ContentFile, schema_of
from tests.support.compaction import data_files, ids, stored_files


def append_sizes(writer, sizes, **recorded):
    """Commit files that do not exist: planning reads none."""
    folder = len(writer.table.snapshots())
    files = [ContentFile(f"/{folder}/{at}.parquet", 10, size, **recorded) for at, size in enumerate(sizes)]
    writer.append(*files)
    return files


def sizes_in(table, **options):
    groups = plan_compaction(table, **{"target_file_size": 100} | options).groups
    return [[task.file.file_size_in_bytes for task in group.tasks] for group in groups]


@pytest.mark.parametrize(
    ("sizes", "options", "expected"),
    [
        ([1, 2, 3, 4], {}, []),
        ([1, 2, 75, 3, 180, 4, 5], {}, [[1, 2, 3, 4, 5]]),
        ([50, 50], {}, []),
        ([50, 51], {}, [[50, 51]]),
        ([181], {}, [[181]]),
        ([1], {"min_input_files": 1}, []),
        ([100], {"rewrite_all": True}, [[100]]),
        ([20, 9, 8, 150], {"min_file_size": 10, "max_file_size": 149}, [[9, 8, 150]]),
        ([60, 60, 70, 1, 70, 9], {"max_file_group_size": 140}, [[60, 60]]),
        ([200, 300, 400], {"max_file_group_size": 500, "max_files_to_rewrite": 1}, [[200]]),
        ([200, 200, 500], {"max_file_group_size": 500, "rewrite_job_order": "bytes-desc"}, [[500], [200, 200]]),
    ],
)
def test_sizes_decide(writer, sizes, options, expected):
    append_sizes(writer, sizes)
    assert sizes_in(writer.table, **options) == expected


def test_partitions_stay_apart_and_older_specs_go_together(create):
    writer = create(schema_of(id="long", x="double"), partition_by=["x"])
    append_sizes(writer, [1])
    for size, x in enumerate([0.0, -0.0, float("nan"), float("nan"), None], 2):
        append_sizes(writer, [size], spec_id=1, partition=(x,))
    assert sorted(map(sorted, sizes_in(writer.table, rewrite_all=True))) == [[1, 6], [2], [3], [4, 5]]


def test_deletes_decide(writer):
    own, few, shared, other = append_sizes(writer, [100, 101, 102, 103])
    writer.delete(
        writer.position_deletes({own: range(3)}),
        *(writer.position_deletes({few: [position]}) for position in range(2)),
        writer.position_deletes({shared: range(9), other: range(9)}),
    )
    assert sizes_in(writer.table) == [[100]]
    assert sizes_in(writer.table, delete_ratio_threshold=0.2) == [[100, 101]]
    assert sizes_in(writer.table, delete_ratio_threshold=1, delete_file_threshold=2) == [[101]]
    assert sizes_in(writer.table, delete_file_threshold=1) == [[100, 101, 102, 103]]


def test_planning_writes_nothing_and_explains_before_and_after(create):
    writer = create(schema_of(id="long"), properties={"write.target-file-size-bytes": "1048576"}, name="[red]t")
    append_sizes(writer, [2**20, *[2**18] * 8])
    before = stored_files(writer.table)

    text = " ".join(repr(plan_compaction(writer.table, row_filter="id > 0").explain()).split())

    assert text.startswith("db.[red]t: 8 files (2 MiB) to rewrite, in 1 group")
    assert all(part in text for part in ("Filter id > 0", " 9 files, 3 MiB", "about 3 files, 3 MiB"))
    assert stored_files(writer.table) == before
    assert "nothing to compact" in repr(
        plan_compaction(writer.table, target_file_size="256 KiB", max_file_size="1m").explain()
    )


@pytest.mark.parametrize(
    "options",
    [
        {"target_file_size": "big"},
        {"target_file_size": 0},
        {"min_file_size": "1GB"},
        {"max_file_size": "512MB"},
        {"min_input_files": 0},
        {"rewrite_all": "false"},
        {"delete_file_threshold": -1},
        {"delete_ratio_threshold": 30},
        {"max_file_group_size": 0},
        {"max_files_to_rewrite": 0},
        {"rewrite_job_order": "any"},
        {"branch": "none"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(writer, options):
    with pytest.raises((ValueError, TypeError), match=f"^{next(iter(options))} must"):
        plan_compaction(writer.table, **options)


@pytest.mark.parametrize(("cores", "writers"), [(2, 1), (6, 3), (64, 4)])
def test_a_large_group_is_shared_among_the_cores(writer, cores, writers):
    numbers = np.random.default_rng(0).integers(2**63, size=12_000)
    writer.append(*({"id": part} for part in np.split(numbers, 12)))
    plan = plan_compaction(
        writer.table, rewrite_all=True, target_file_size=sum(f.file_size_in_bytes for f in data_files(writer)) // 17
    )

    with (
        patch("pyarrow.cpu_count", lambda: cores),
        patch.object(plan.rewriter, "rewrite_into", wraps=plan.rewriter.rewrite_into) as spy,
    ):
        plan.run()

    assert (len(plan.groups), spy.call_count) == (1, writers)
    assert ids(writer.table) == sorted(numbers)
