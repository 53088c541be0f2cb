"""The bytes of Parquet, ORC, Avro and Puffin files, and the statistics that a manifest records for them."""

import io
import json
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.orc as orc
import pyarrow.parquet as pq
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema, index_by_id
from pyroaring import BitMap64

from testbed.encoding import avro_record, orc_field, stored

FORMATS = ("parquet", "orc", "avro")


@dataclass(frozen=True)
class Layout:
    """How to write a file.

    Attributes:
        format: One of `FORMATS`.
        group_rows: Rows in each row group, stripe or block.
        field_ids: False writes a file as a tool that knows nothing of Iceberg would.
        options: Passed to the format's writer, such as `compression` (`codec` for Avro).
    """

    format: str = "parquet"
    group_rows: int = 1 << 20
    field_ids: bool = True
    options: Mapping[str, Any] = field(default_factory=dict)

    def encode(self, rows: pa.Table, schema: Schema) -> tuple[bytes, dict[str, Any]]:
        """Give the file's bytes, and the manifest fields that only its writer knows."""
        sink = io.BytesIO()
        facts = {"parquet": self._parquet, "orc": self._orc, "avro": self._avro}[self.format](rows, schema, sink)
        return sink.getvalue(), facts

    def _groups(self, rows: pa.Table) -> Iterator[pa.Table]:
        """Copy each group: Arrow's ORC writer ignores the offset of a sliced struct."""
        starts = range(0, max(len(rows), 1), self.group_rows)
        return (rows.take(pa.arange(start, min(start + self.group_rows, len(rows)))) for start in starts)

    def _parquet(self, rows: pa.Table, schema: Schema, sink: io.BytesIO) -> dict[str, Any]:
        options = {"store_schema": False, "store_decimal_as_integer": True, **self.options}
        with pq.ParquetWriter(sink, schema_to_pyarrow(schema, include_field_ids=self.field_ids), **options) as writer:
            writer.write_table(rows, row_group_size=self.group_rows)
        footer = pq.read_metadata(sink)
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        leaves = [number for number, column in index_by_id(schema).items() if column.field_type.is_primitive]
        sizes: Counter[int] = Counter()
        for group in groups:
            sizes.update({leaf: group.column(index).total_compressed_size for index, leaf in enumerate(leaves)})
        firsts = [group.column(0) for group in groups]
        offsets = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in firsts]
        return {"split_offsets": offsets, "column_sizes": dict(sizes)}

    def _orc(self, rows: pa.Table, schema: Schema, sink: io.BytesIO) -> dict[str, Any]:
        target = pa.schema(orc_field(column, self.field_ids) for column in schema.fields)
        columns = [
            values.cast(arrow.type)
            if column.field_type.is_primitive
            else pa.array([stored(value, column.field_type) for value in values.to_pylist()], arrow.type)
            for column, arrow, values in zip(schema.fields, target, rows.columns, strict=True)
        ]
        offsets = []
        # A stripe closes after the first batch that fills it, so one byte makes a stripe of every batch.
        with orc.ORCWriter(sink, stripe_size=1, batch_size=min(self.group_rows, len(rows) or 1), **self.options) as out:
            for group in self._groups(pa.table(columns, schema=target)):
                offsets.append(max(sink.tell(), len(b"ORC")))
                out.write(group)
        return {"split_offsets": offsets}

    def _avro(self, rows: pa.Table, schema: Schema, sink: io.BytesIO) -> dict[str, Any]:
        record, kind = avro_record("table", schema.fields, self.field_ids), schema.as_struct()
        writer = fastavro.write.Writer(sink, record, **{"codec": "deflate", "sync_interval": 1 << 30, **self.options})
        for group in self._groups(rows):
            for row in group.to_pylist():
                writer.write(stored(row, kind))
            writer.flush()
        return {}  # Java records no offsets for Avro.


def statistics(rows: pa.Table, schema: Schema) -> dict[str, dict[int, Any]]:
    """Give the counts and exact bounds of every primitive column outside lists and maps, by manifest field."""
    counts, nulls, nans, lower, upper = {}, {}, {}, {}, {}
    pending = list(zip(schema.fields, rows.columns, strict=True))
    for column, values in pending:
        number, kind = column.field_id, column.field_type
        if kind.is_struct:
            pending.extend(zip(kind.fields, values.flatten(), strict=True))
        elif kind.is_primitive:
            counts[number], nulls[number] = len(values), values.null_count
            values = values.cast(getattr(values.type, "storage_type", values.type)).drop_null()
            if pa.types.is_floating(values.type):
                values = values.filter(pc.invert(pc.is_nan(values)))
                nans[number] = counts[number] - nulls[number] - len(values)
            if len(values) and not str(kind).startswith("geo"):
                bounds = pc.min_max(values).values()
                lower[number], upper[number] = (to_bytes(kind, stored(bound.as_py(), kind)) for bound in bounds)
    return {
        "value_counts": counts,
        "null_value_counts": nulls,
        "nan_value_counts": nans,
        "lower_bounds": lower,
        "upper_bounds": upper,
    }


def puffin(vectors: Mapping[str, Iterable[int]]) -> tuple[bytes, list[dict[str, Any]]]:
    """Give a Puffin file with a deletion vector for each data file path, and its footer's list of blobs."""
    magic = b"PFA1"
    body, blobs = magic, []
    for path, positions in vectors.items():
        bitmap = BitMap64(positions)
        bitmap.run_optimize()
        vector = b"\xd1\xd3\x39\x64" + bitmap.serialize()
        blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
        blobs.append(
            {
                "type": "deletion-vector-v1",
                "fields": [2147483645],
                "snapshot-id": -1,
                "sequence-number": -1,
                "offset": len(body),
                "length": len(blob),
                "properties": {"referenced-data-file": path, "cardinality": str(len(bitmap))},
            }
        )
        body += blob
    footer = json.dumps({"blobs": blobs}).encode()
    return body + magic + footer + struct.pack("<II", len(footer), 0) + magic, blobs
