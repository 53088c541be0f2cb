"""What a scan's columns cost, and what the footers of its few largest files add to that."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.manifest import FileFormat
from pyiceberg.schema import index_by_id
from pyiceberg.types import BinaryType, IcebergType, ListType, MapType, StringType, StructType

from pyiceberg_planutil.core.balance import LARGE
from pyiceberg_planutil.core.costs import FIXED_WIDTH_VALUE, NESTED_VALUES, VARIABLE_WIDTH_VALUE, Costs, FileCosts
from pyiceberg_planutil.core.files import Files
from pyiceberg_planutil.expressions.predicates import EVERYTHING, filtered_fields
from pyiceberg_planutil.io.storage import is_local, threads_for
from pyiceberg_planutil.io.threads import map_in_order
from pyiceberg_planutil.reader.request import ScanRequest
from pyiceberg_planutil.scan.layouts import LayoutReader

_FIRST_FOOTERS, _MOST_FOOTERS = 8, 256
_WORTH_A_FOOTER = 2  # what a file must cost, in what opening and cutting it costs


def fields_read(request: ScanRequest) -> frozenset[int]:
    return frozenset([*index_by_id(request.selected), *filtered_fields(request.row_filter)])


def costs_of(request: ScanRequest, files: Files, open_file_cost: int = 0) -> Costs:
    value_costs, read = dict(_value_costs(request.schema.as_struct())), fields_read(request)
    costs_read = [cost for field_id, cost in value_costs.items() if field_id in read]
    is_remote = bool(files) and not is_local(files.source.paths(np.zeros(1, np.int64))[0])
    return Costs(
        sum(costs_read), len(costs_read), len(value_costs), is_remote, request.limit is not None, open_file_cost
    )


def _value_costs(kind: IcebergType, field_id: int = 0, values: int = 1) -> Iterator[tuple[int, int]]:
    """Yield the id of each primitive in a type, and what its values in one row cost."""
    if isinstance(kind, StructType):
        for field in kind.fields:
            yield from _value_costs(field.field_type, field.field_id, values)
    elif isinstance(kind, ListType):
        yield from _value_costs(kind.element_type, kind.element_id, NESTED_VALUES)
    elif isinstance(kind, MapType):
        yield from _value_costs(kind.key_type, kind.key_id, NESTED_VALUES)
        yield from _value_costs(kind.value_type, kind.value_id, NESTED_VALUES)
    else:
        yield (
            field_id,
            values * (VARIABLE_WIDTH_VALUE if isinstance(kind, StringType | BinaryType) else FIXED_WIDTH_VALUE),
        )


def with_layouts(files: Files, request: ScanRequest, costs: Costs, workers: int) -> Files:
    """Read the footers of the large files whose manifest entries do not tell how to share them.

    They are read a few at first and then more at a time, for as long as they tell something new. What a filter
    rules out of them may make other files large beside the rest.
    """
    reader, seen = LayoutReader(request, costs.is_remote), set[int]()
    while True:
        numbers = [number for number in in_doubt(files, request, costs, workers) if number not in seen]
        if not numbers or len(seen) + len(numbers) > _MOST_FOOTERS:
            return files
        numbers = numbers[: max(_FIRST_FOOTERS, 4 * len(seen))]
        seen.update(numbers)
        tasks = [files.source[number] for number in numbers]
        layouts = map_in_order(reader.read, tasks, threads_for(tasks[0].file.file_path))
        found = {number: layout for number, layout in zip(numbers, layouts, strict=True) if layout}
        files = replace(files, layouts={**files.layouts, **found})
        if all(_is_as_assumed(files, number) for number in found):
            return files


def _is_as_assumed(files: Files, number: int) -> bool:
    layout = files.layouts[number]
    return bool(layout.can_be_cut and layout.totals[-1] == files.sizes[number] - files.first_bytes[number])


def in_doubt(files: Files, request: ScanRequest, costs: Costs, workers: int) -> list[int]:
    """Return the large Parquet files that have no `Layout`, and of which only the footer tells where the work lies."""
    if costs.has_limit:
        return []
    file_costs = FileCosts(files, costs)
    weights = file_costs.of_whole_files()
    large = LARGE * int(weights.sum()) / workers
    is_worth_it = weights >= _WORTH_A_FOOTER * (file_costs.opening + file_costs.cutting)
    is_large = files.have_format(FileFormat.PARQUET) & is_worth_it & (weights > large)

    # In these cases it takes an offset index to start inside a row group without reading all that comes before.
    needs_an_index = costs.is_remote or _reads_lists(request)
    may_be_cut = weights > large * files.offset_counts
    is_unknown = (files.offset_counts == 0) | (may_be_cut & needs_an_index)
    is_filtered = request.row_filter != EVERYTHING
    return [
        number
        for number in np.flatnonzero(is_large & (is_unknown | is_filtered)).tolist()
        if number not in files.layouts and (is_unknown[number] or files.source[number].residual != AlwaysTrue())
    ]


def _reads_lists(request: ScanRequest) -> bool:
    return any(isinstance(field.field_type, ListType | MapType) for field in index_by_id(request.selected).values())
