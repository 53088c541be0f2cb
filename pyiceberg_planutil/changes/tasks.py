"""What a plan of changes is made of, and how the files that must be compared come to share a task. No I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from pyiceberg.manifest import DataFile
from pyiceberg.table import ALWAYS_TRUE, FileScanTask
from pyiceberg.types import IntegerType, LongType, NestedField, StringType

from pyiceberg_planutil.core.files import Files, Ints, firsts_of
from pyiceberg_planutil.core.splits import Splits, weigh
from pyiceberg_planutil.core.tasks import Tasks

INSERT, DELETE = "INSERT", "DELETE"

CHANGE_TYPE = NestedField(2147483543, "_change_type", StringType(), required=True)
CHANGE_ORDINAL = NestedField(2147483542, "_change_ordinal", IntegerType(), required=True)
COMMIT_SNAPSHOT_ID = NestedField(2147483541, "_commit_snapshot_id", LongType(), required=True)
CHANGE_COLUMNS = CHANGE_TYPE, CHANGE_ORDINAL, COMMIT_SNAPSHOT_ID
CHANGE_IDS = tuple(column.field_id for column in CHANGE_COLUMNS)


class Change(NamedTuple):
    """The values of the `CHANGE_COLUMNS`."""

    change_type: str
    ordinal: int
    snapshot_id: int

    def by_field_id(self) -> dict[int, Any]:
        return dict(zip(CHANGE_IDS, self, strict=True))


class Comparison(NamedTuple):
    """Files of one commit among which carry-overs are looked for."""

    number: int
    files: int


@dataclass
class ChangeScanTask(FileScanTask):
    """The rows of one data file that one commit inserted, or deleted."""

    file: DataFile
    delete_files: set[DataFile]
    residual: Any = field(default=ALWAYS_TRUE, init=False)
    """The reader has the whole filter."""
    change: Change
    cause: frozenset[DataFile] = frozenset()
    """If some of the delete files are here, the rows are those that these hit and the others do not.

    Otherwise they are the file's live rows.
    """
    comparison: Comparison | None = None


def plan_with_comparisons(
    loose: Sequence[Files], compared: Files, counts: Ints, open_file_cost: int, plan: Callable[[Sequence[Files]], Tasks]
) -> Tasks:
    """Plan files, some of which must stay whole and together: the runs of `compared` that have these `counts`.

    `plan` sees each run as one file that cannot be split.
    """
    starts = compared.first_bytes
    lengths, firsts, zeros = np.maximum(compared.sizes - starts, 0), firsts_of(counts), np.zeros_like(counts)
    whole = weigh(compared, Splits(np.arange(len(compared)), starts, lengths, lengths), open_file_cost)
    runs = Files(
        compared.source,
        sizes=np.add.reduceat(whole.weights, firsts),
        rows=zeros,
        splittable=zeros > 0,
        offsets=zeros[:0],
        offset_counts=zeros,
        delete_counts=zeros,
        delete_bytes=zeros,
        shares=None if compared.shares is None else np.ones(len(counts)),
        keys=None if compared.keys is None else compared.keys[firsts],
    )
    packed, first_run = plan([*loose, runs]), sum(map(len, loose))

    run_of = packed.splits.files - first_run
    is_run, run_of = run_of >= 0, np.maximum(run_of, 0)
    widths = np.where(is_run, counts[run_of], 1)
    sources = np.where(is_run, len(packed.splits) + firsts[run_of], np.arange(len(widths)))
    members = np.repeat(sources - firsts_of(widths), widths) + np.arange(widths.sum())
    splits = Splits.concatenate([packed.splits, Splits(whole.files + first_run, starts, lengths, whole.weights)])
    bounds = np.append(0, widths.cumsum())[packed.bounds]
    return Tasks(Files.concatenate([*loose, compared]), splits[members], bounds, packed.keys)
