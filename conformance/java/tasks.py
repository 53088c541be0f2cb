"""The files that Java finds for a read, and the tasks that its `TableScanUtil` makes of them."""

from typing import Any

from py4j.java_gateway import JavaObject
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import FileScanTask
from pyspark.sql import SparkSession

from conformance.java.iterables import as_list
from conformance.reads import Case

Range = tuple[str, int, int]


class JavaPlanner:
    """Java's plan of a whole snapshot, with its files in the order of its manifest list."""

    def __init__(self, spark: SparkSession, case: Case) -> None:
        self._iceberg = spark._jvm.org.apache.iceberg
        scan = self._iceberg.hadoop.HadoopTables(spark._jsc.hadoopConfiguration()).load(case.metadata).newScan()
        if snapshot_id := case.scan().snapshot_id:
            scan = scan.useSnapshot(snapshot_id)
        manifests = as_list(scan.snapshot().dataManifests(scan.table().io())) if scan.snapshot() else []
        paths = [manifest.path() for manifest in manifests]
        # Java takes the manifests from a hash set, on several threads.
        self._files = sorted(as_list(scan.planFiles()), key=lambda task: paths.index(task.file().manifestLocation()))

    def files(self) -> list[FileScanTask]:
        """Give Java's files as pyiceberg's objects."""
        return [
            FileScanTask(_content_file(task.file()), {_delete_file(file) for file in as_list(task.deletes())})
            for task in self._files
        ]

    def tasks(self, split_size: int, lookback: int, open_file_cost: int) -> list[list[Range]]:
        groups = self._iceberg.util.TableScanUtil.planTaskGroups(self._files, split_size, lookback, open_file_cost)
        return [[*map(_range, as_list(group.tasks()))] for group in as_list(groups)]


def _range(task: JavaObject) -> Range:
    return task.file().location(), task.start(), task.length()


def _content_file(file: JavaObject, **more: Any) -> DataFile:
    offsets = file.splitOffsets()
    return DataFile.from_args(
        _table_format_version=3,
        content=DataFileContent(file.content().id()),
        file_path=file.location(),
        file_format=FileFormat(file.format().name()),
        record_count=file.recordCount(),
        file_size_in_bytes=file.fileSizeInBytes(),
        split_offsets=offsets and as_list(offsets),
        **more,
    )


def _delete_file(file: JavaObject) -> DataFile:
    return _content_file(
        file,
        referenced_data_file=file.referencedDataFile(),
        content_offset=file.contentOffset(),
        content_size_in_bytes=file.contentSizeInBytes(),
    )
