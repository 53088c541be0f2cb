"""Manifest entries as Python objects, built only when asked for."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyiceberg.manifest import DATA_FILE_TYPE, DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import IcebergType, UUIDType

from pyiceberg_planutil.errors import UnsupportedError

FIELD_NAMES = [field.name for field in DATA_FILE_TYPE[3].fields]


class Entries:
    """Live manifest entries of one partition spec."""

    def __init__(self, batch: pa.RecordBatch, spec_id: int, partition_types: Sequence[IcebergType]) -> None:
        self.batch = batch
        self.spec_id = spec_id
        self.partition_types = partition_types
        self._lists: dict[str, list[Any]] = {}
        self._files: dict[int, DataFile] = {}

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, name: str) -> list[Any]:
        if name not in self._lists:
            self._lists[name] = self.batch[name].to_pylist()
        return self._lists[name]

    @cached_property
    def partitions(self) -> list[tuple[Any, ...]]:
        """Each file's partition values, as pyiceberg gives them. Equal partitions are equal tuples, even with NaN."""
        columns = []
        for position, field_type in enumerate(self.partition_types):
            values = self.batch[f"partition_{position}"]
            if isinstance(field_type, UUIDType):
                columns.append([value and UUID(bytes=value) for value in values.to_pylist()])
            else:
                columns.append(comparable(values.to_pylist()) if values.type == pa.float64() else values.to_pylist())
        return list(zip(*columns, strict=True)) if columns else [()] * len(self)

    @cached_property
    def formats(self) -> dict[str, FileFormat]:
        """The formats that occur, by the name that the entries give them."""
        names = self.batch["file_format"].unique().to_pylist()
        if unknown := [name for name in names if name.upper() not in FileFormat.__members__]:
            path = self["file_path"][self["file_format"].index(unknown[0])]
            raise UnsupportedError(f"The file format {unknown[0]} is not supported: {path}")
        return {name: FileFormat[name.upper()] for name in names}

    def data_file(self, row: int) -> DataFile:
        if row not in self._files:
            self._files[row] = file = DataFile(*[column[row] for column in self._fields])
            file.spec_id = self.spec_id
        return self._files[row]

    @cached_property
    def _fields(self) -> list[Sequence[Any]]:
        """The values of each of `DataFile`'s fields."""
        known = {name: self[name] for name in self.batch.schema.names if name in FIELD_NAMES}
        known |= {
            "content": list(map(DataFileContent, known["content"]))
            if "content" in known
            else [DataFileContent.DATA] * len(self),
            "file_format": [self.formats[name] for name in known["file_format"]],
            "partition": [Record(*values) for values in self.partitions],
        }
        absent = [None] * len(self)
        return [known.get(name, absent) for name in FIELD_NAMES]


_NAN = float("nan")


def comparable(values: list[Any]) -> list[Any]:
    """Replace every NaN by the same object, which containers then treat as equal to itself."""
    return [value if value == value else _NAN for value in values]
