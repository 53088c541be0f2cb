"""Decoding manifests and manifest lists to flat Arrow batches, by field id, whatever Avro form their writer chose."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import map_reduce
from pyiceberg.manifest import MANIFEST_ENTRY_SCHEMAS, MANIFEST_LIST_FILE_SCHEMAS
from pyiceberg.schema import index_by_id

from pyiceberg_planutil.errors import UnreadableFileError, UnsupportedError
from pyiceberg_planutil.io import avro
from pyiceberg_planutil.io.avro_schema import branches, parse_schema, serialize
from pyiceberg_planutil.io.casts import cast_primitive
from pyiceberg_planutil.io.decoder import decode
from pyiceberg_planutil.manifests.java_fixed import with_true_schema

T = TypeVar("T")

MAX_MANIFEST_BYTES = 2**30

_SPEC_NAMES = {
    field_id: field.name
    for schema in (MANIFEST_ENTRY_SCHEMAS[3], MANIFEST_LIST_FILE_SCHEMAS[3])
    for field_id, field in index_by_id(schema).items()
}
_OLD_NAMES = {f"{kind}_data_files_count": f"{kind}_files_count" for kind in ("added", "existing", "deleted")}


class AvroFile(NamedTuple):
    """A whole file."""

    header: avro.Header
    blocks: avro.Blocks
    rows: int

    @classmethod
    def parse(cls, data: bytes) -> "AvroFile":
        header = avro.read_header(data)
        blocks = avro.Blocks.of(data, header.size, header.sync)
        file = cls(header, blocks, sum(blocks.counts))
        return file._replace(header=with_true_schema(header, file.records(), file.rows))

    def records(self) -> Iterator[bytes]:
        size = 0
        for some in self.blocks.inflated(self.header.codec):
            size += len(some)
            if size > MAX_MANIFEST_BYTES:
                raise ValueError(f"it holds more than {MAX_MANIFEST_BYTES:,} bytes once inflated, which is the limit")
            yield some


class FlatSchema:
    """A file's schema with the fields of `data_file` and `partition` at the top. Avro encodes both in the same bytes.

    Fields have the spec's names. The partition values are `partition_0` and so on, in the file's order.
    """

    def __init__(self, text: bytes) -> None:
        self.partition_fields: list[tuple[int | None, str]] = []
        """The id and the name that the file gives each partition value."""
        self._record_branches: dict[str, int] = {}
        fields = [{"name": name, "type": avro_type} for name, avro_type in self._flatten("entry", parse_schema(text))]
        self._names = frozenset(field["name"] for field in fields)
        self._text = serialize({"type": "record", "name": "flat", "fields": fields})

    def decode(self, files: Sequence[AvroFile], columns: Sequence[str]) -> dict[str, pa.Array]:
        """Decode those of `columns` that files of this schema have."""
        records = chain.from_iterable(file.records() for file in files)
        names = [*(name for name in columns if name in self._names), *self._record_branches]
        batch = decode(self._text, records, sum(file.rows for file in files), names)
        for name, branch in self._record_branches.items():
            if pc.not_equal(batch[name], branch).true_count:
                raise ValueError(f"the {name.removesuffix('_branch')} of one of its entries is null")
        return dict(zip(names, batch.columns, strict=True))

    def _flatten(self, name: str, avro_type: Any) -> Iterator[tuple[str, Any]]:
        """Yield the name and the type of each flat field of a record, or of a union that holds one."""
        record: dict[str, Any] = next(iter(branches(avro_type)), {"fields": []})
        if "fields" not in record:
            raise ValueError(f"its {name} is not a record")
        if isinstance(avro_type, list):  # a union is the number of its branch, and then the value
            yield f"{name}_branch", "int"
            if record["fields"]:
                self._record_branches[f"{name}_branch"] = avro_type.index(record)
        if name == "partition":
            self.partition_fields = [(field.get("field-id"), field["name"]) for field in record["fields"]]
            yield from ((f"partition_{position}", field["type"]) for position, field in enumerate(record["fields"]))
            return
        for child, child_type in _named_by_id(record):
            if child in ("data_file", "partition"):
                yield from self._flatten(child, child_type)
            elif isinstance(child_type, list) and len(child_type) == 1:
                yield from [(f"{child}_branch", "int"), (child, _renamed(child_type[0]))]
            else:
                yield child, _renamed(child_type)


flat_schema = lru_cache(maxsize=64)(FlatSchema)


def decode_by_schema(files: Sequence[AvroFile], decode_some: Callable[[list[int]], list[T]]) -> list[T]:
    """Return a result for each file, from one call of `decode_some` with the numbers of all the files of each schema.

    If a call fails, its files are tried one at a time, so that the error names the one at fault.
    """
    results: dict[int, T] = {}
    for numbers in map_reduce(range(len(files)), lambda number: files[number].header.schema).values():
        try:
            decoded = decode_some(numbers)
        except (UnreadableFileError, UnsupportedError):
            if len(numbers) == 1:
                raise
            decoded = None
        if decoded is None:  # outside the handler, so that the error has no other as its context
            decoded = [decode_some([number])[0] for number in numbers]
        results.update(zip(numbers, decoded, strict=True))
    return [results[number] for number in range(len(files))]


def column(decoded: Mapping[str, pa.Array], name: str, arrow_type: pa.DataType, rows: int) -> pa.Array:
    """Return a decoded column in a type of ours. One that the file lacks is null."""
    if name not in decoded or decoded[name].type == pa.null():
        return pa.nulls(rows, arrow_type)
    if not pa.types.is_list(arrow_type):
        return cast_primitive(decoded[name], arrow_type)
    lists = decoded[name]
    values = cast_primitive(lists.values, arrow_type.value_type)
    return pa.Array.from_buffers(arrow_type, len(lists), lists.buffers()[:2], offset=lists.offset, children=[values])


def _named_by_id(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield a record's fields under the spec's names. A field with no known id keeps its name, if that is free."""
    named_by_id = {_SPEC_NAMES.get(field.get("field-id")) for field in record["fields"]}
    for position, field in enumerate(record["fields"]):
        own_name = _OLD_NAMES.get(field["name"], field["name"])
        if own_name in named_by_id:
            own_name = f"unknown_{record['name']}_{position}"
        yield _SPEC_NAMES.get(field.get("field-id"), own_name), field["type"]


def _renamed(avro_type: Any) -> Any:
    """Give the spec's names to the fields of the records inside a type."""
    if avro_type == "null":
        return avro_type
    if isinstance(avro_type, list):
        return list(map(_renamed, avro_type))
    if "fields" in avro_type:
        return avro_type | {"fields": [{"name": name, "type": _renamed(t)} for name, t in _named_by_id(avro_type)]}
    if "items" not in avro_type:
        return avro_type
    match _renamed(avro_type["items"]):
        case [{"fields": fields} as record]:  # a union of one record: its branch number becomes a field
            return avro_type | {"items": record | {"fields": [{"name": "branch", "type": "int"}, *fields]}}
        case items:
            return avro_type | {"items": items}


def with_spec_names(text: bytes) -> Any:
    """Parse the schema of a manifest or a manifest list, and give its fields the spec's names."""
    return _renamed(parse_schema(text))
