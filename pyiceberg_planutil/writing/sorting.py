"""Sorting rows by a table's sort order, as Java orders them. DataFusion sorts, and spills to disk."""

import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import constrained_batches
from pyiceberg.schema import Schema
from pyiceberg.table.sorting import NullOrder, SortDirection, SortField, SortOrder
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import UUIDType

from pyiceberg_planutil.arguments import MIB
from pyiceberg_planutil.errors import RewriteError
from pyiceberg_planutil.expressions.values import FLOAT_TYPES
from pyiceberg_planutil.io.decoder import datafusion_may_hang
from pyiceberg_planutil.io.spill import temporary_folder_errors
from pyiceberg_planutil.io.threads import Prefetch
from pyiceberg_planutil.writing.transforms import transformed

# A sort holds an eighth of its rows before it spills, within these bounds, and besides that a few of the widest.
_LEAST_MEMORY, _MOST_MEMORY = 64 * MIB, 256 * MIB
_WIDEST_BATCHES_HELD = 8
_STAGED_FILE_BYTES = 16 * MIB  # DataFusion loads each file whole.
_STAGED_BATCH_BYTES = MIB // 2  # Its allocator holds on to a few hundred batches that are done with.
_SORTED_BATCH_BYTES = MIB
_WIDEST_SORTED_BATCH = 16 * MIB  # Sorting may bring the widest rows together.
_READ_AHEAD = 32 * MIB
_UNCOMPRESSED_BYTES = 1024 * MIB  # Compressing costs time, which pays only where the disk might fill.
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_UUID_SIGN_BITS = np.array([0x80, *[0] * 7] * 2, np.uint8)


class _Key(NamedTuple):
    """A column to sort by."""

    name: str
    ascending: bool
    nulls_first: bool


@dataclass
class _Sizes:
    """How large the rows are, and the settings that follow from that."""

    rows: int = 0
    size: int = 0
    widest_row: int = 1
    widest_batch: int = 0

    def add(self, batch: pa.RecordBatch) -> None:
        size = batch.nbytes
        texts = (column for column in batch.columns if column.type in _TEXT_TYPES)
        longest_values = (pc.max(pc.binary_length(column)).as_py() or 0 for column in texts)
        self.rows += len(batch)
        self.size += size
        self.widest_row = max(self.widest_row, sum(longest_values), size // len(batch))
        self.widest_batch = max(self.widest_batch, size)

    @property
    def is_large(self) -> bool:
        return self.size > _UNCOMPRESSED_BYTES

    @property
    def batch_rows(self) -> int:
        usual = _rows_in(_SORTED_BATCH_BYTES, self.rows, self.size)
        return min(usual, _rows_in(_WIDEST_SORTED_BATCH, 1, self.widest_row))

    @property
    def memory(self) -> int:
        widest = max(self.widest_batch, self.batch_rows * self.widest_row)
        return min(max(self.size // 8, _LEAST_MEMORY), _MOST_MEMORY) + _WIDEST_BATCHES_HELD * widest


class _Sort(NamedTuple):
    """A sort of the Arrow files in a folder, whose columns are named by their numbers."""

    folder: Path
    schema: pa.Schema
    keys: list[_Key]
    columns: int
    """How many of the first columns to return."""
    sizes: _Sizes


def sorted_rows(batches: Iterable[pa.RecordBatch], order: SortOrder, schema: Schema) -> Iterator[pa.RecordBatch]:
    """Yield the rows in order. The batches have the columns of `schema`."""
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        return
    with temporary_folder_errors():
        folder = TemporaryDirectory(prefix="planutil-", ignore_cleanup_errors=True)
    with folder:
        sort = _stage(chain([first], batches), order, schema, Path(folder.name))
        results = _in_fresh_interpreter(sort) if datafusion_may_hang() else _run(sort)
        # Merging goes on while a row group is being written.
        with closing(Prefetch(results, pa.RecordBatch.get_total_buffer_size, _READ_AHEAD)) as ahead:
            for batch in ahead:
                yield pa.record_batch(batch.columns, schema=first.schema)


def _stage(batches: Iterable[pa.RecordBatch], order: SortOrder, schema: Schema, folder: Path) -> _Sort:
    """Write the rows with their keys to disk, because DataFusion takes in all of a stream before it starts."""
    names = [_own_column(field, schema) or f"key{number}" for number, field in enumerate(order.fields)]

    def with_keys(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = {f"c{number}": column for number, column in enumerate(batch.columns)}
        for name, field in zip(names, order.fields, strict=True):
            if name not in columns:
                columns[name] = _key_values(batch, schema, field)
        return pa.record_batch(columns)

    sizes = _Sizes()
    runs = constrained_batches(map(with_keys, batches), _STAGED_FILE_BYTES, get_len=_size_of, strict=False)
    for number, run in enumerate(runs):
        staged = pa.Table.from_batches(run)
        _write_staged(staged, folder / f"{number}.arrow", sizes)
    keys = [
        _Key(name, field.direction == SortDirection.ASC, field.null_order == NullOrder.NULLS_FIRST)
        for name, field in zip(names, order.fields, strict=True)
    ]
    return _Sort(folder, staged.schema, keys, sum(name.startswith("c") for name in staged.column_names), sizes)


def _write_staged(rows: pa.Table, path: Path, sizes: _Sizes) -> None:
    options = pa.ipc.IpcWriteOptions(compression="lz4") if sizes.is_large else None
    with temporary_folder_errors(), pa.ipc.new_file(str(path), rows.schema, options=options) as writer:
        for batch in rows.to_batches(_rows_in(_STAGED_BATCH_BYTES, len(rows), rows.nbytes)):
            sizes.add(batch)
            writer.write_batch(batch)


def _size_of(batch: pa.RecordBatch) -> int:
    return int(batch.nbytes)


def _rows_in(wanted_bytes: int, rows: int, size: int) -> int:
    return max(wanted_bytes * rows // max(size, 1), 1)


def _own_column(field: SortField, schema: Schema) -> str | None:
    """Return the staged column that is already the key of a sort field, if there is one."""
    if isinstance(field.transform, IdentityTransform):
        for number, column in enumerate(schema.fields):
            if column.field_id == field.source_id and not isinstance(column.field_type, (UUIDType, *FLOAT_TYPES)):
                return f"c{number}"
    return None


def _key_values(batch: pa.RecordBatch, schema: Schema, field: SortField) -> pa.Array:
    """Return values that Arrow orders as Java orders the field's. Both put -0.0 before 0.0, and text by code point."""
    values = transformed(batch, schema, field.source_id, field.transform)
    if pa.types.is_floating(values.type):  # Java puts every NaN last. Arrow puts one with a minus sign first.
        return pc.if_else(pc.is_nan(values), pa.scalar(float("nan"), values.type), values)
    if values.type == pa.binary(16) and isinstance(schema.find_type(field.source_id), UUIDType):
        return _with_signed_halves(values)
    return values


def _with_signed_halves(uuids: pa.Array) -> pa.Array:
    """Java compares a UUID as two signed longs, which is the order of its bytes once both sign bits are flipped."""
    validity, data = uuids.buffers()
    rows = np.frombuffer(data, np.uint8, 16 * (uuids.offset + len(uuids))).reshape(-1, 16)
    flipped = pa.py_buffer(rows ^ _UUID_SIGN_BITS)
    return pa.Array.from_buffers(uuids.type, len(uuids), [validity, flipped], offset=uuids.offset)


def _run(sort: _Sort) -> Iterator[pa.RecordBatch]:
    import datafusion  # here, because it is slow to import

    runtime = datafusion.RuntimeEnvBuilder().with_fair_spill_pool(sort.sizes.memory).with_temp_file_path(sort.folder)
    config = datafusion.SessionConfig().with_target_partitions(1).with_batch_size(sort.sizes.batch_rows)
    config = config.set(
        "datafusion.execution.spill_compression", "lz4_frame" if sort.sizes.is_large else "uncompressed"
    )
    keys = [datafusion.col(key.name).sort(key.ascending, key.nulls_first) for key in sort.keys]
    try:
        staged = datafusion.SessionContext(config, runtime).read_arrow(f"{sort.folder.as_uri()}/", sort.schema)
        ordered = staged.sort(*keys).select(*(f"c{number}" for number in range(sort.columns)))
        for batch in ordered.execute_stream():
            yield batch.to_pyarrow()
    except Exception as error:
        raise RewriteError(f"Cannot sort the rows in the temporary folder {sort.folder.parent}: {error}") from error


def _in_fresh_interpreter(sort: _Sort) -> Iterator[pa.RecordBatch]:
    """Sort for a forked child, which has inherited DataFusion's pool without its threads."""
    program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _serve; _serve()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(pickle.dumps(sort))
            process.stdin.close()
            while (answer := pickle.load(process.stdout)) is not None:
                if isinstance(answer, Exception):
                    raise answer
                yield answer
        finally:
            process.kill()


def _serve() -> None:
    """Answer with each sorted batch, and then with None or an error."""
    ending = None
    try:
        for batch in _run(pickle.load(sys.stdin.buffer)):
            pickle.dump(batch, sys.stdout.buffer)
    except RewriteError as error:
        ending = error
    pickle.dump(ending, sys.stdout.buffer)
