"""Seeded rows of several shapes. Each has an `id` column, which the answers sum."""

from functools import cache
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NEEDLE = 500_000_001  # The only odd key, in the middle of a row group.
NEEDLE_ID = 21_525_000


def events(ids: np.ndarray) -> pa.Table:
    """About 26 bytes a row, compressed. `key` is spread evenly up to a billion, so statistics cannot prune by it."""
    rng, count = np.random.default_rng(ids[0]), len(ids)
    return pa.table(
        {
            "id": ids,
            "key": np.where(ids == NEEDLE_ID, NEEDLE, 2 * rng.integers(500_000_000, size=count)),
            "price": rng.random(count),
            "kind": _words().take(rng.integers(10, size=count)),
            "text": _phrases(rng, count, words=4),
        }
    )


def readings(ids: np.ndarray) -> pa.Table:
    """Narrow rows from 10,000 devices, whose names have 36 characters. `id` is the time."""
    rng, count = np.random.default_rng(ids[0]), len(ids)
    return pa.table(
        {"device": _devices().take(rng.integers(10_000, size=count)), "id": ids, "value": rng.random(count)}
    )


def two_longs(ids: np.ndarray) -> pa.Table:
    return pa.table({"device": np.random.default_rng(ids[0]).integers(10_000, size=len(ids)), "id": ids})


def accounts(ids: np.ndarray) -> pa.Table:
    """Events with three more keys, which follow from `id`: a UUID, the text of one, and a `shop` with a `number`."""
    halves = np.stack([ids, ~ids], axis=1).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    uuids = pa.FixedSizeBinaryArray.from_buffers(pa.binary(16), len(ids), [None, pa.py_buffer(halves)])
    digits = np.frombuffer(halves.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    codes = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).view("S36").ravel()
    keys = {"uuid": uuids.cast(pa.uuid()), "code": pa.array(codes).cast(pa.string()), "number": ids // 1000}
    shops = pc.binary_join_element_wise("shop", pa.array(ids % 1000).cast(pa.string()), " ")
    flat = events(ids).drop_columns("text")
    return pa.table(dict(zip(flat.column_names, flat.columns, strict=True)) | keys | {"shop": shops})


def scattered(numbers: np.ndarray, count: int) -> np.ndarray:
    """Map the numbers below `count`, which is a power of ten, onto themselves in no order."""
    return numbers * 2_654_435_761 % count


def repeated_events(ids: np.ndarray) -> pa.Table:
    """The same columns in about a byte a row: only `id` changes."""
    return events(ids[:1]).take(np.zeros(len(ids), np.int64)).set_column(0, "id", [ids])


def thousand_columns(ids: np.ndarray) -> pa.Table:
    rng = np.random.default_rng(ids[0])
    columns = {f"c{number}": rng.integers(1000, size=len(ids)) for number in range(1, 1000)}
    return pa.table({"id": ids, **columns})


def nested(ids: np.ndarray) -> pa.Table:
    """A struct in a struct, a list of structs, and a map."""
    flat, rng = events(ids), np.random.default_rng(ids[0])
    offsets = pa.array(np.concatenate([[0], rng.integers(5, size=len(ids)).cumsum()]), pa.int32())
    items = events(np.arange(offsets[-1].as_py())).combine_chunks().to_batches()[0]
    inner = flat.select(["price", "kind"]).to_struct_array()
    return pa.table(
        {
            "id": ids,
            "user": pa.table({"key": flat["key"], "last": inner}).to_struct_array(),
            "items": pa.ListArray.from_arrays(offsets, items.select(["key", "kind"]).to_struct_array()),
            "scores": pa.MapArray.from_arrays(offsets, items["id"], items["price"]),
        }
    )


def megabyte_strings(ids: np.ndarray) -> pa.Table:
    return pa.table({"id": ids, "text": _phrases(np.random.default_rng(ids[0]), len(ids), words=125_000)})


def _phrases(rng: np.random.Generator, count: int, words: int) -> pa.Array:
    chosen = _words().take(rng.integers(len(_words()), size=count * words))
    return pc.binary_join(pa.ListArray.from_arrays(np.arange(count + 1) * words, chosen), " ")


@cache
def _devices() -> pa.Array:
    rng = np.random.default_rng(0)
    return pa.array([str(UUID(bytes=rng.bytes(16))) for _ in range(10_000)])


@cache
def _words() -> pa.Array:
    letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, size=(2000, 7), dtype=np.uint8)
    return pa.array([word.tobytes().decode() for word in letters])
