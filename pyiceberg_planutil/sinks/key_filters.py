"""Filters that pass at least the rows that have one of a merge's keys, so that other files and pages are not read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.schema import Schema
from pyiceberg.types import BinaryType, NestedField, StringType

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.expressions.predicates import EVERYTHING, NOTHING, Filter, Op, Predicate, all_of
from pyiceberg_planutil.reader.equality import as_key

_MOST_LISTED = 100_000  # More values prune little better than their range does, and make a slow filter.
_MOST_LISTED_BYTES = 8 * MIB
_FEW = 2_000  # More values leave few pages to skip.
_MARGIN = 0.02


class KeyFilters:
    def __init__(self, schema: Schema, key_ids: Sequence[int]) -> None:
        self._columns = [_Values(schema.find_field(field_id)) for field_id in key_ids]

    def add(self, keys: Sequence[pa.Array]) -> None:
        for known, values in zip(self._columns, keys, strict=True):
            if len(values):
                known.add(as_key(values) if pa.types.is_temporal(values.type) else values)

    def for_files(self) -> Filter:
        return all_of(values.listed(_MOST_LISTED) or values.in_range() for values in self._columns)

    def for_rows(self) -> Filter:
        """Leave out what would cost more than the `KeyLookup` that follows, and seldom skip a page."""
        is_one_text = len(self._columns) == 1 and self._columns[0].are_text
        most_listed = _MOST_LISTED if is_one_text else _FEW
        return all_of(
            values.listed(most_listed) or (values.in_range() if values.are_numbers else EVERYTHING)
            for values in self._columns
        )


class _Values:
    """The distinct values of one column while they are few. After that, the least and the greatest."""

    def __init__(self, field: NestedField) -> None:
        self.are_text = isinstance(field.field_type, StringType | BinaryType)
        self._field = field
        self._values: pa.Array | None = None
        self._are_all = True

    def add(self, values: pa.Array) -> None:
        values = values if self._values is None else pa.concat_arrays([self._values, values])
        if self._are_all and len(values[: _MOST_LISTED + 1].unique()) <= _MOST_LISTED:
            self._values = values.unique()
            if len(self._values) <= _MOST_LISTED and self._values.nbytes <= _MOST_LISTED_BYTES:
                return
        self._values, self._are_all = pa.array(pc.min_max(values).values(), values.type), False

    @property
    def are_numbers(self) -> bool:
        return self._values is not None and pa.types.is_integer(self._values.type)

    def listed(self, most: int) -> Filter | None:
        """Return None if the values are too many."""
        if self._values is None:
            return NOTHING
        if pa.types.is_floating(self._values.type):  # Filters compare NaN in another way than keys do.
            return EVERYTHING
        if self._are_all and len(self._values) <= most:
            return self._predicate(Op.IN, self._values.sort().to_pylist())
        return None

    def in_range(self) -> Filter:
        least, greatest = _range_of(self._values)
        return all_of([self._predicate(Op.GE, [least]), self._predicate(Op.LE, [greatest])])

    def _predicate(self, op: Op, literals: Sequence[Any]) -> Predicate:
        return Predicate(self._field.field_id, self._field.field_type, op, tuple(literals))


def _range_of(values: pa.Array) -> tuple[Any, Any]:
    """Numbers get a margin, so that a file which the keys nearly span lies inside, and its rows need no filter."""
    least, greatest = pc.min_max(values).as_py().values()
    if not pa.types.is_integer(values.type):
        return least, greatest
    margin, limits = int(_MARGIN * (greatest - least)), np.iinfo(values.type.to_pandas_dtype())
    return max(least - margin, limits.min), min(greatest + margin, limits.max)
