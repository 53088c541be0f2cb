"""Every table, by name. A name that starts with `s3-` is read from the loopback S3 server."""

import shutil

from benchmarks.tables import ROOT, on_s3, rows
from benchmarks.tables.aged import Aged, Fresh
from benchmarks.tables.by_pyiceberg import Append, Appended, unordered_accounts
from benchmarks.tables.by_spark import DELETE, DELETE_A_TENTH, MERGE, UPDATE, Changed, Loaded
from benchmarks.tables.changed import OneRowUpdated, WithSmallAppend
from benchmarks.tables.histories import Rewrites, Upserts
from benchmarks.tables.linked import Linked
from benchmarks.tables.orders import Orders
from benchmarks.tables.phantom import Phantom
from benchmarks.tables.stored import Stored
from testbed.s3 import WAREHOUSE

RECIPES = {
    "200k-files": Phantom(40, 5000),
    "200k-files-tiny-blocks": Phantom(40, 5000, block_size=1),
    "2m-files": Phantom(400, 5000),
    "10m-files": Phantom(2000, 5000),
    "100k-partitions": Phantom(20, 5000, files_a_partition=1),
    "50k-files": Phantom(10, 5000),
    "1k-snapshots": Phantom(1000, 10),
    "10k-snapshots": Phantom(10_000, 10),
    "s3-1k-snapshots": Phantom(1000, 10),
    "warm-up": Stored(4, 100),
    "3-files": Stored(3, 1000, appends=3),
    "1gb-file": Stored(1, 42_000_000, group_rows=1_050_000),
    "bloom-filters": Stored(4, 5_500_000, group_rows=670_000, bloom_filter="key"),
    "s3-page-index": Stored(1, 4_200_000, group_rows=1_050_000, page_index=True),
    "8-files": Stored(8, 500_000),
    "3k-files": Stored(3000, 2000, appends=3),
    "3k-files-position": Stored(3000, 2000, appends=3, deletes="position"),
    "3k-files-vector": Stored(3000, 2000, appends=3, deletes="vector"),
    "300-files": Stored(300, 20_000),
    "50-files": Stored(50, 20_000),
    "50-files-v3": Stored(50, 20_000, version=3),
    "s3-50-files": Stored(50, 20_000),
    "s3-50-files-v3": Stored(50, 20_000, version=3),
    "30-files": Stored(30, 200_000),
    "5gb-group": Linked(50, 4_000_000),
    "16-large-files": Linked(16, 4_000_000),
    "1k-columns": Stored(20, 2000, rows.thousand_columns),
    "nested": Stored(8, 500_000, rows.nested, group_rows=125_000),
    "1mb-strings": Stored(4, 200, rows.megabyte_strings, group_rows=100),
    "10k-row-groups": Stored(1, 2_000_000, group_rows=200),
    "orc": Stored(4, 1_000_000, group_rows=250_000, format="orc"),
    "avro": Stored(4, 250_000, group_rows=1000, format="avro"),
    "s3-20-files": Stored(20, 20_000),
    "s3-200-files": Stored(200, 20_000, appends=20),
    "1gb-updated": OneRowUpdated(42_000_000),
    "2k-files-append": WithSmallAppend(Phantom(1, 2000)),
    "200k-files-append": WithSmallAppend(Phantom(40, 5000)),
    "ordered": Appended([Append(2, 5_000_000)], group_rows=50_000),
    "one-row-group": Appended([Append(1, 1_000_000), Append(30, 3000)]),
    "large-row-groups": Appended([*[Append(1, 4_000_000)] * 4, Append(300, 3000)]),
    "skewed-compression": Appended([Append(8, 150_000), Append(8, 1_500_000, rows.repeated_events)]),
    "large-and-small": Appended([Append(4, 1_500_000), Append(1500, 1000)], group_rows=250_000),
    "s3-large-and-small": Appended([Append(2, 2_000_000), Append(200, 3000)], group_rows=250_000),
    "unordered-accounts": unordered_accounts,
    "spark-10m": Loaded(10),
    "spark-10m-parts": Loaded(10, partitioned=True),
    "spark-10m-v3": Loaded(10, version=3),
    "spark-3k-files": Loaded(6, file_bytes=100_000),
    "spark-readings": Loaded(10, make_rows=rows.readings),
    "spark-two-longs": Loaded(20, make_rows=rows.two_longs),
    "spark-update": Changed("spark-10m", UPDATE, "copy-on-write"),
    "spark-delete": Changed("spark-10m", DELETE, "copy-on-write"),
    "spark-merge": Changed("spark-10m", MERGE, "copy-on-write"),
    "spark-update-parts": Changed("spark-10m-parts", UPDATE, "copy-on-write"),
    "spark-merge-parts": Changed("spark-10m-parts", MERGE, "copy-on-write"),
    "spark-update-position": Changed("spark-10m", UPDATE, "merge-on-read"),
    "spark-merge-position-parts": Changed("spark-10m-parts", MERGE, "merge-on-read"),
    "spark-update-vector": Changed("spark-10m-v3", UPDATE, "merge-on-read"),
    "spark-delete-position": Changed("spark-10m", DELETE_A_TENTH, "merge-on-read"),
    "spark-delete-vector": Changed("spark-10m-v3", DELETE_A_TENTH, "merge-on-read"),
    "10m-upserts": Upserts(10, 1_000_000, commits=20, keys_each=10_000),
    "100-upserts": Upserts(1, 10_000, commits=100, keys_each=20),
    "300-upserts": Upserts(1, 10_000, commits=300, keys_each=20),
    "2k-rewrites": Rewrites(20, commits=2000),
    "orders-4": Orders(4),
    "orders-200": Orders(200),
    "orders-2k": Orders(2000),
    "aged-small": Aged(5),
    "aged-large": Aged(250),
    "aged-large-v3": Aged(250, version=3),
    "fresh-small": Fresh("aged-small", Aged(5)),
    "fresh-large": Fresh("aged-large", Aged(250)),
}


def with_base(name: str) -> list[str]:
    """The table, after the one that it is made from."""
    recipe = RECIPES[name]
    return [recipe.base, name] if isinstance(recipe, Changed | Fresh) else [name]


def generate(name: str) -> None:
    """Write the table, unless it is there."""
    for needed in with_base(name):
        _generate(needed)


def _generate(name: str) -> None:
    folder = ROOT / name
    if not (folder / "complete").exists():
        print(f"Generating {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        location = f"{WAREHOUSE}/{name}" if on_s3(name) else folder.as_uri()
        (folder / "complete").write_text(RECIPES[name](folder, location))
