"""Java's page indexes lead to the rows that a plain read gives, and past the other pages."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import EqualTo, In, IsNull
from pyiceberg.table import StaticTable

from conformance.java.table import SparkTable
from pyiceberg_planutil import UnreadableFileError, plan_scan
from testbed.damage import overwrite

COLUMNS = {
    "text string": "concat('é', lpad(id, 6, '0'), repeat('z', 70))",  # longer than a bound in a column index
    "price decimal(30, 2)": "(id - 100000) / 4",
    "real double": "if(id % 50000 = 7, double('NaN'), id / 8)",
    "gap int": "if(id BETWEEN 120000 AND 135000, NULL, id)",
    "point struct<x: bigint, label: string>": "if(id % 3 = 0, NULL, struct(id, repeat('p', id % 40)))",
    "items array<struct<n: bigint, tag: string>>": "transform(sequence(0, id % 7), n -> struct(id + n, hex(id * n)))",
    "scores map<string, bigint>": "if(id % 5 = 0, map(), map('a', id, 'b', NULL))",
}


@pytest.mark.parametrize("page_version", ["v1", "v2"])
def test_look_ups_and_ranges(spark, page_version):
    table = SparkTable(spark, f"db.pages_{page_version}")
    sizes = {"write.parquet.row-group-size-bytes": 2**28, "write.parquet.page-row-limit": 5000}
    checks = {f"write.parquet.row-group-check-{end}-record-count": 100 for end in ("min", "max")}
    table.create(", ".join(COLUMNS), properties=sizes | checks | {"write.parquet.page-version": page_version})
    table.insert(range(200_000), ", ".join(COLUMNS.values()))
    scan = StaticTable.from_metadata(table.metadata).scan()
    plain = plan_scan(scan).to_arrow()

    [task] = scan.plan_files()
    footer = pq.read_metadata(path := Path(task.file.file_path))
    for chunk in map(footer.row_group(0).column, range(footer.num_columns)):
        first_page = chunk.data_page_offset
        rest = (chunk.dictionary_page_offset or first_page) + chunk.total_compressed_size - first_page
        if chunk.total_uncompressed_size > 500_000:
            overwrite(path, first_page + rest // 10, bytes(8))
    with pytest.raises(UnreadableFileError):
        plan_scan(scan).to_arrow()

    [row] = plain[150_001:150_002].to_pylist()
    for name in "id", "text", "price", "gap":
        assert plan_scan(scan.filter(EqualTo(name, row[name]))).to_arrow().to_pylist() == [row], name
    wanted = [99_999, 100_000, 199_999]
    assert plan_scan(scan.filter(In("id", wanted))).to_arrow().to_pylist() == plain.take(wanted).to_pylist()
    assert plan_scan(scan.filter(IsNull("gap"))).to_arrow().equals(plain[120_000:135_001])
    assert plan_scan(scan).skip(187_654).to_arrow().equals(plain[187_654:])
