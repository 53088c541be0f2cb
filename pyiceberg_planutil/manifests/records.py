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

_FIELD_NAMES = [field.name for field in DATA_FILE_TYPE[3].fields]


def new_data_file(spec_id: int, **fields: Any) -> DataFile:
    """Return a pyiceberg `DataFile` that has room for the fields of format v3."""
    file = DataFile(*map(fields.get, _FIELD_NAMES))
    file.spec_id = spec_id
    return file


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
            fields = {name: self[name][row] for name in self._field_names}
            fields["content"] = DataFileContent(fields.get("content", DataFileContent.DATA))
            fields["file_format"] = self.formats[fields["file_format"]]
            self._files[row] = new_data_file(self.spec_id, partition=Record(*self.partitions[row]), **fields)
        return self._files[row]

    @cached_property
    def _field_names(self) -> list[str]:
        return [name for name in self.batch.schema.names if name in _FIELD_NAMES]


_NAN = float("nan")


def comparable(values: list[Any]) -> list[Any]:
    """Replace every NaN by the same object, which containers then treat as equal to itself."""
    return [value if value == value else _NAN for value in values]
