"""Decoded manifest entries, and the pyiceberg objects that are made of them on request."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record
from pyiceberg.types import IcebergType, UUIDType

from pyiceberg_planutil.core.files import FIELD_POSITIONS, Ints, ListedFile, partition_tuple
from pyiceberg_planutil.expressions.statistics import Statistics
from pyiceberg_planutil.manifests.decoding import FORMATS
from pyiceberg_planutil.manifests.metrics import file_statistics
from pyiceberg_planutil.manifests.table import TableView

_FILES_AT_A_TIME = 128
_CONTENTS = {None: DataFileContent.DATA} | {content.value: content for content in DataFileContent}
_NAN = float("nan")


class Entries:
    """Manifest entries of one partition spec, as the columns that `read_entries` gives."""

    def __init__(self, batch: pa.RecordBatch, table: TableView, spec_id: int) -> None:
        self.batch = batch
        self.table = table
        self.spec = table.specs[spec_id]
        self._files: dict[int, list[ListedFile]] = {}

    def __len__(self) -> int:
        return len(self.batch)

    def filter(self, keep: pa.Array) -> "Entries":
        return Entries(self.batch.filter(keep), self.table, self.spec.spec_id) if keep.false_count else self

    def numbers(self, name: str) -> Ints:
        """Return a column of whole numbers, with 0 for null."""
        column = self.batch[name]
        numbers: Ints = (column.fill_null(0) if column.null_count else column).to_numpy()
        return numbers

    def statistics(self, field_id: int, field_type: IcebergType) -> Statistics:
        """Describe a column in each file. An identity partition value is used before the file's own metrics."""
        for position, field in enumerate(self.spec.fields):
            is_typed = self.table.partition_types(self.spec.spec_id)[position] is not None
            if field.source_id == field_id and isinstance(field.transform, IdentityTransform) and is_typed:
                return self.partition_statistics(position, field_type)
        return file_statistics(self.batch, field_id, field_type, self.table.shortest_truncation)

    def partition_statistics(self, position: int, field_type: IcebergType) -> Statistics:
        """Describe a partition field in each file. An imported file may hold nulls besides its partition's value."""
        statistics = Statistics.of_constants(self.batch[f"partition_{position}"], field_type)
        if not self.table.has_imported_files:
            return statistics
        nulls = f"null_value_counts.{self.spec.fields[position].source_id}"
        are_deletes = self.numbers("content").any()
        if are_deletes or not self._has_column(nulls):
            return replace(statistics, may_have_nulls=pa.repeat(True, len(self)))
        return replace(statistics, may_have_nulls=pc.or_(statistics.may_have_nulls, self.numbers(nulls) > 0))

    def partitions(self, start: int = 0, stop: int | None = None) -> list[tuple[Any, ...]]:
        """Return files' partition values, as pyiceberg gives them."""
        batch = self.batch[start:stop]
        types = self.table.partition_types(self.spec.spec_id)
        columns = [_python_values(batch[f"partition_{position}"], kind) for position, kind in enumerate(types)]
        return list(zip(*columns, strict=True)) if columns else [()] * len(batch)

    def data_file(self, row: int) -> DataFile:
        start = row - row % _FILES_AT_A_TIME
        if start not in self._files:
            self._files.setdefault(start, self._data_files(start, start + _FILES_AT_A_TIME))
        return self._files[start][row - start]

    def _data_files(self, start: int, stop: int) -> list[ListedFile]:
        batch = self.batch[start:stop]
        known = {name: batch[name].to_pylist() for name in FIELD_POSITIONS if self._has_column(name)}
        known["content"] = [_CONTENTS[content] for content in known["content"]]
        known["file_format"] = [FORMATS[number] for number in known["file_format"]]
        known["partition"] = [Record(*values) for values in self.partitions(start, stop)]
        files = list(map(ListedFile, *(known.get(name, repeat(None)) for name in FIELD_POSITIONS)))
        for file, sequence_number in zip(files, batch["sequence_number"].to_pylist(), strict=True):
            file.spec_id = self.spec.spec_id
            file.data_sequence_number = sequence_number
        return files

    def _has_column(self, name: str) -> bool:
        return bool(self.batch.schema.get_field_index(name) >= 0)


def _python_values(values: pa.Array, field_type: IcebergType | None) -> list[Any]:
    listed: list[Any] = values.to_pylist()
    if isinstance(field_type, UUIDType):
        return [None if value is None else UUID(bytes=value) for value in listed]
    return comparable(listed) if values.type == pa.float64() else listed


def partition_key(values: Iterable[Any]) -> Hashable:
    """Return what is equal for the values of one partition. As in the spec, 0.0 is not -0.0, and NaN is NaN.

    >>> partition_key([float("nan"), UUID(int=0)]) == partition_key([float("nan"), bytes(16)])
    True
    >>> partition_key([0.0]) == partition_key([-0.0])
    False
    """
    return tuple([_key_of(value) for value in values])


def _key_of(value: Any) -> Any:
    if isinstance(value, float):
        return value.hex()
    return value.bytes if isinstance(value, UUID) else value


def scope_of(file: DataFile) -> Hashable:
    """Return what is equal for the files of one partition of one spec."""
    return file.spec_id, partition_key(partition_tuple(file))


def comparable(values: Sequence[Any]) -> list[Any]:
    """Replace every NaN by the same object, which containers then treat as equal to itself."""
    return [value if value == value else _NAN for value in values]
