"""Parquet's split block bloom filters, which can rule a row group out for `=` and `IN`."""

import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types
from pyiceberg.io.pyarrow import schema_to_pyarrow
from xxhash import xxh64_intdigest

from pyiceberg_planutil.expressions.predicates import AllOf, Filter, Op, Predicate, leaves
from pyiceberg_planutil.expressions.values import FLOAT_TYPES
from pyiceberg_planutil.io.casts import is_bytes
from pyiceberg_planutil.io.storage import OpenFile
from pyiceberg_planutil.reader.formats.parquet_footer import Footer
from pyiceberg_planutil.reader.formats.parquet_statistics import row_group_statistics
from pyiceberg_planutil.reader.formats.thrift import Struct, read_struct
from pyiceberg_planutil.reader.projection import Projection

_SALTS = (0x47B6137B, 0x44974D91, 0x8824AD5B, 0xA2B7289D, 0x705495C7, 0x2DF1424B, 0x9EFC4947, 0x5C6BFB31)
_BLOCK = struct.Struct("<8I")
_FIRST_KIND: Struct = {1: {}}  # the only algorithm, hash and compression that exist, each in a union
_LONGEST_HEADER = 19
_MOST_REQUESTS = 4
_INTEGER_WIDTHS = {"INT32": 4, "INT64": 8}
_FLOAT_FORMATS = {"FLOAT": "<f", "DOUBLE": "<d"}


class _Lookup(NamedTuple):
    """The values of one predicate, to look for in one row group."""

    group: int
    predicate: Predicate
    chunk: pq.ColumnChunkMetaData
    hashes: list[int]
    present: list[int]
    """The hashes of the row group's lower bound, if it has one. A filter that lacks it is not to be trusted."""


def groups_that_may_match(
    file: OpenFile, footer: Footer, groups: Sequence[int], row_filter: Filter, projection: Projection, cost: int
) -> set[int]:
    """Drop the row groups that bloom filters rule out. To look a value up takes as long as to read `cost` bytes."""
    asked = {predicate for predicate in leaves(row_filter) if _lists_its_values(predicate)}
    if _may_match(row_filter, absent=asked):  # even if every lookup finds nothing
        return set(groups)
    lookups = [lookup for predicate in asked for lookup in _lookups(footer, groups, predicate, projection, cost)]
    absent: dict[int, set[Predicate]] = {group: set() for group in groups}
    for lookup in _finding_nothing(file, lookups):
        absent[lookup.group].add(lookup.predicate)
    return {group for group in groups if _may_match(row_filter, absent[group])}


def _lists_its_values(predicate: Predicate) -> bool:
    """Tell whether only a predicate's literals pass it."""
    takes_nan = predicate.nan_passes and isinstance(predicate.field_type, FLOAT_TYPES)
    return predicate.op in (Op.EQ, Op.IN) and not predicate.null_passes and not takes_nan


def _may_match(row_filter: Filter, absent: set[Predicate]) -> bool:
    """Tell whether a row may pass a filter, given some of its predicates that no row passes."""
    if isinstance(row_filter, Predicate):
        return row_filter not in absent
    verdicts = (_may_match(part, absent) for part in row_filter.parts)
    return all(verdicts) if isinstance(row_filter, AllOf) else any(verdicts)


def _lookups(
    footer: Footer, groups: Sequence[int], predicate: Predicate, projection: Projection, cost: int
) -> list[_Lookup]:
    """Return a lookup for each row group that has a bloom filter, and is large enough for it to pay."""
    column = next((found for found, _ in projection.leaves.values() if found.field_id == predicate.field_id), None)
    if column is None:
        return []
    large = [group for group in groups if footer.groups[group].total_byte_size >= cost * len(predicate.literals)]
    filtered = [group for group in large if footer.chunk(group, column.leaf).bloom_filter_offset]
    if not filtered:
        return []
    stored = footer.schema.column(column.leaf)
    if not _is_stored_as_compared(stored, column.arrow_type, schema_to_pyarrow(predicate.field_type)):
        return []
    hashes = _hashes(predicate.ordered_literals, stored)
    lower_bounds = row_group_statistics(footer, filtered, projection)[predicate.field_id].lower.to_pylist()
    lookups = []
    for group, lower in zip(filtered, lower_bounds, strict=True):
        present = [] if lower is None else _hashes([lower], stored)
        lookups.append(_Lookup(group, predicate, footer.chunk(group, column.leaf), hashes, present))
    return lookups


def _is_stored_as_compared(stored: pq.ColumnSchema, source: pa.DataType, target: pa.DataType) -> bool:
    """Tell whether each value has one encoding in the file, which holds the same number or bytes."""
    source = source.value_type if types.is_dictionary(source) else getattr(source, "storage_type", source)
    if types.is_decimal(source) and types.is_decimal(target):
        return bool(source.scale == target.scale and stored.physical_type != "BYTE_ARRAY")
    if types.is_timestamp(source) and types.is_timestamp(target):
        return bool(source.unit == target.unit and stored.physical_type == "INT64")
    if stored.physical_type in _INTEGER_WIDTHS | _FLOAT_FORMATS:
        both_integers = types.is_signed_integer(source) and types.is_signed_integer(target)
        both_floats = types.is_floating(source) and types.is_floating(target)
        return bool(source == target or both_integers or both_floats)
    if target == pa.uuid():
        return bool(source == target.storage_type)
    return is_bytes(source) and is_bytes(target)


def _hashes(values: Iterable[Any], stored: pq.ColumnSchema) -> list[int]:
    """Hash the plain encoding of ordered values, leaving out those that the column is too narrow to hold."""
    encoded: list[bytes] = []
    for value in values:
        with suppress(OverflowError):
            if isinstance(value, bytes):
                encoded.append(value)
            elif float_format := _FLOAT_FORMATS.get(stored.physical_type):
                equal_numbers = (0.0, -0.0) if value == 0 else (value,)
                encoded += [struct.pack(float_format, number) for number in equal_numbers]
            elif width := _INTEGER_WIDTHS.get(stored.physical_type):
                encoded.append(int(value).to_bytes(width, "little", signed=True))
            else:
                encoded.append(int(value).to_bytes(stored.length, "big", signed=True))
    return list(map(xxh64_intdigest, encoded))


def _finding_nothing(file: OpenFile, lookups: Sequence[_Lookup]) -> list[_Lookup]:
    """Return the lookups whose values are all absent.

    From an object store, all headers are fetched together, and then all blocks.
    """
    starts = [lookup.chunk.bloom_filter_offset for lookup in lookups]
    inside = [(lookup, start) for lookup, start in zip(lookups, starts, strict=True) if 0 < start < file.size]
    if not file.is_direct:
        file.prefetch((start, start + _LONGEST_HEADER) for _, start in inside)
    bitsets = [(lookup, blocks) for lookup, _ in inside if (blocks := _blocks(file, lookup.chunk))]
    if not file.is_direct:
        file.prefetch(span for lookup, blocks in bitsets for span in _spans(blocks, lookup.hashes + lookup.present))

    def holds_any(blocks: range, hashes: list[int]) -> bool:
        return any(_may_hold(file, _block_for(blocks, hashed), hashed) for hashed in hashes)

    def is_trusted(lookup: _Lookup, blocks: range) -> bool:
        return not lookup.present or holds_any(blocks, lookup.present)

    return [lookup for lookup, blocks in bitsets if not holds_any(blocks, lookup.hashes) and is_trusted(lookup, blocks)]


def _blocks(file: OpenFile, chunk: pq.ColumnChunkMetaData) -> range | None:
    """Return where each block of a filter starts, unless its header is damaged or of a kind that is new."""
    offset = chunk.bloom_filter_offset
    header, header_size = read_struct(file.read(offset, offset + _LONGEST_HEADER).to_pybytes())
    size = header.get(1)
    if not isinstance(size, int) or header != {1: size, 2: _FIRST_KIND, 3: _FIRST_KIND, 4: _FIRST_KIND}:
        return None
    start = offset + header_size
    end = start + size
    is_whole_blocks = size > 0 and size % _BLOCK.size == 0
    agrees_with_footer = chunk.bloom_filter_length in (None, end - offset)
    return range(start, end, _BLOCK.size) if is_whole_blocks and agrees_with_footer and end < file.size else None


def _block_for(blocks: range, hashed: int) -> int:
    """Return where a hash's block starts. Its upper 32 bits, as a fraction, choose the block."""
    upper_bits = hashed >> 32
    return blocks[(upper_bits * len(blocks)) >> 32]


def _spans(blocks: range, hashes: list[int]) -> list[tuple[int, int]]:
    starts = [_block_for(blocks, hashed) for hashed in hashes]
    if len(starts) > _MOST_REQUESTS:
        return [(min(starts), max(starts) + _BLOCK.size)]
    return [(start, start + _BLOCK.size) for start in starts]


def _may_hold(file: OpenFile, block: int, hashed: int) -> bool:
    """Tell whether a block has all the bits of a hash, or is damaged."""
    words = _BLOCK.unpack(file.read(block, block + _BLOCK.size))
    is_damaged = any(words) and not all(words)  # each value sets one bit in every word of its block
    bits = (((hashed * salt) & 0xFFFFFFFF) >> 27 for salt in _SALTS)
    return is_damaged or all(word & (1 << bit) for word, bit in zip(words, bits, strict=True))
