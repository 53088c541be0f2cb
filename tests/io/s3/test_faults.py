"""Dropped connections, expired credentials, and where secrets must not show."""

import logging
import traceback

import pytest

from pyiceberg_planutil import UnreadableFileError, plan_scan
from pyiceberg_planutil.io import retries
from testbed.manifests import read_manifest_list
from testbed.s3 import SECRETS
from testbed.tables import FORMATS, Layout
from tests.support.reading import FINE, START_METHODS, in_child, numbered, read_tasks


def assert_no_secret(*texts):
    assert not [secret for secret in SECRETS.values() for text in texts if secret in text]


def test_one_dropped_connection_for_each_file_is_survived(writer, s3):
    writer.append(*(files := [writer.data_file(numbered(3), Layout(name)) for name in FORMATS]))
    snapshot = writer.delete(deletes := writer.equality_deletes({"id": [0]}))
    manifests = [manifest["manifest_path"] for manifest in read_manifest_list(writer.table, snapshot)]
    paths = [snapshot.manifest_list, *manifests, *(file.file_path for file in [*files, deletes])]
    for path in paths:
        s3.drop_connections(path, 1)
    s3.take_requests()
    assert plan_scan(writer.table.scan()).to_arrow()["id"].to_pylist() == [1, 2] * 3
    assert sorted(request.path for request in s3.take_requests() if request.method == "GET") == sorted(paths * 2)


def test_a_connection_that_always_drops_names_the_file(writer, s3, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)
    writer.append(file := writer.data_file(numbered(30), Layout("avro", 10)))
    s3.drop_connections(file.file_path, 10**6)
    with pytest.raises(UnreadableFileError) as caught:
        plan_scan(writer.table.scan()).to_arrow()
    assert caught.value.path == file.file_path
    assert caught.value.__cause__ is not None


def test_a_missing_object_names_the_file(writer):
    writer.append(file := writer.data_file(numbered(3)))
    writer.table.io.delete(file.file_path)
    with pytest.raises(UnreadableFileError) as caught:
        plan_scan(writer.table.scan()).to_arrow()
    assert caught.value.path == file.file_path


def test_credentials_that_expire_after_the_first_task(writer, s3, caplog):
    caplog.set_level(logging.DEBUG, "pyiceberg_planutil")
    writer.append(numbered(3), numbered(3))
    plan = plan_scan(writer.table.scan(), **FINE)
    first, second = plan.tasks
    assert plan.reader.read(first).read_all().num_rows == 3
    s3.expire_credentials()
    with pytest.raises(UnreadableFileError, match=r"(?i)expire") as caught:
        plan.reader.read(second).read_all()
    assert caught.value.path == second.splits[0].path
    assert_no_secret(*traceback.format_exception(caught.value), repr(caught.value), caplog.text)


def test_credentials_that_expire_before_planning(writer, s3):
    snapshot = writer.append(numbered(3))
    s3.expire_credentials()
    with pytest.raises(UnreadableFileError, match=r"(?i)expire") as caught:
        plan_scan(writer.table.scan())
    assert caught.value.path == snapshot.manifest_list
    assert_no_secret(*traceback.format_exception(caught.value))


def test_nothing_printable_holds_a_secret(writer):
    writer.append(numbered(3))
    plan = plan_scan(writer.table.scan())
    shown = [plan, plan.reader, plan.report, plan.explain(), plan.tasks, plan.tasks[0], plan.tasks[0].splits[0].task]
    assert_no_secret(*map(repr, shown), *map(str, shown))


@pytest.mark.parametrize("method", START_METHODS)
def test_a_child_reads_from_s3_after_its_parent_has(writer, method):
    writer.append(numbered(3))
    plan = plan_scan(writer.table.scan())
    expected = plan.to_arrow().to_pylist()
    assert in_child(method, read_tasks, plan.reader, list(plan.tasks)) == expected
