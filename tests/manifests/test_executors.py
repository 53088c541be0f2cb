"""Planning with `executor=`."""

import multiprocessing
import pickle
from concurrent.futures import Executor, Future, ProcessPoolExecutor

import pytest

from pyiceberg_planutil import UnreadableFileError, plan_scan
from pyiceberg_planutil.core import planning
from pyiceberg_planutil.manifests import ranges, workers
from pyiceberg_planutil.manifests.entries import SCAN_CACHE
from pyiceberg_planutil.manifests.lists import read_manifest_list, read_manifest_lists
from pyiceberg_planutil.manifests.table import TableView
from tests.manifests.test_other_writers import manifests, rewrite
from tests.support.planning import described, with_many_manifests
from tests.support.reading import local, numbered


class Lazy(Executor):
    """Pickles each call and its result, as for another process, and runs it when its result is asked for."""

    def __init__(self):
        self.calls, self.futures = [], []

    def submit(self, *call):
        sent, future = pickle.dumps(call), Future()

        def result():
            future.set_running_or_notify_cancel()
            function, *arguments = pickle.loads(sent)
            return pickle.loads(pickle.dumps(function(*arguments)))

        future.result = result
        self.calls.append(sent)
        self.futures.append(future)
        return future

    @property
    def outstanding(self):
        return [future for future in self.futures if not (future.running() or future.cancelled())]


@pytest.fixture(autouse=True)
def a_call_for_each_manifest(monkeypatch):
    monkeypatch.setattr(ranges, "_GROUP_BYTES", 1)


@pytest.fixture
def appended(writer):
    for number in range(16):
        writer.append(numbered(number + 1, number))
    return writer.table


SETTINGS = [{"split_size": 2000, "open_file_cost": 0}, {"weigh": "projected", "parallelism": 3, "group_by": "day"}]


@pytest.mark.parametrize("version", [2, 3])
def test_the_tasks_and_the_report_are_those_of_threads(create, version):
    table = with_many_manifests(create, version)
    scans = [table.scan(), table.scan("id > 24 and day < 5"), table.scan("id < 0"), table.scan(limit=15)]
    for scan in [*scans, table.incremental_append_scan()]:
        for settings in SETTINGS:
            assert described(plan_scan(scan, executor=Lazy(), **settings)) == described(plan_scan(scan, **settings))


def test_calls_of_several_groups_give_the_same(create, monkeypatch):
    scan, executor = with_many_manifests(create).scan("id > 24"), Lazy()
    monkeypatch.setattr(workers, "_ENOUGH_CALLS", 1)
    assert described(plan_scan(scan, executor=executor)) == described(plan_scan(scan))
    assert len(executor.calls) == 2  # for the deletes, and for the data


def test_other_processes_read_the_manifests(create):
    scan = with_many_manifests(create).scan("id > 24")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        SCAN_CACHE.clear()
        opened = []

        class Watching(type(scan.io)):
            def new_input(self, location):
                opened.append(location)
                return super().new_input(location)

            def __reduce__(self):
                return type(scan.io), ()

        plan = plan_scan(scan.update(io=Watching()), executor=executor)
    assert opened == [scan.snapshot().manifest_list]
    assert described(plan) == described(plan_scan(scan))


def test_each_manifest_is_sent_once_and_without_the_catalogs_login(create):
    table, executor = with_many_manifests(create), Lazy()
    table.io.properties |= {"token": "catalog-login", "s3.secret-access-key": "storage-key"}
    plan_scan(table.scan(), executor=executor)
    assert [sum(path.encode() in call for call in executor.calls) for path in manifests(table)] == [1] * 9
    assert all(b"storage-key" in call and b"catalog-login" not in call for call in executor.calls)
    assert not any(table.current_snapshot().manifest_list.encode() in call for call in executor.calls)


@pytest.mark.parametrize(("limit", "most_sent"), [(1, 1), (3, 5)])
def test_a_limit_stops_early(appended, limit, most_sent):
    executor = Lazy()
    assert plan_scan(appended.scan(limit=limit), executor=executor).report.result_data_files == limit
    assert len(executor.calls) <= most_sent
    assert executor.outstanding == []


def test_an_error_names_the_manifest_and_cancels_the_rest(appended):
    executor, path = Lazy(), manifests(appended)[2]
    local(path).write_bytes(b"damaged")
    with pytest.raises(UnreadableFileError) as raised:
        plan_scan(appended.scan(), executor=executor)
    assert raised.value.path == path
    assert sum(future.cancelled() for future in executor.futures) == 13


def test_ctrl_c_while_packing_cancels_the_rest(appended, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    executor = Lazy()
    monkeypatch.setattr(planning, "weighed_splits", interrupt)
    with pytest.raises(KeyboardInterrupt) as _kept_with_its_frames:
        plan_scan(appended.scan(), executor=executor)
    assert sum(future.cancelled() for future in executor.futures) == 15


def test_what_is_no_executor_is_refused(writer):
    with pytest.raises(TypeError, match=r"executor must be a concurrent\.futures\.Executor, got str"):
        plan_scan(writer.table.scan(), executor="ray")


def test_manifest_lists_are_read_together_as_one_by_one(appended):
    table, snapshots = TableView(appended.metadata, appended.schema(), appended.io), appended.snapshots()
    assert read_manifest_lists(table, snapshots) == [read_manifest_list(table, snapshot) for snapshot in snapshots]
    rewrite(snapshots[5].manifest_list, row=lambda row: row.update(partition_spec_id=9))
    with pytest.raises(UnreadableFileError, match="no partition spec 9") as raised:
        read_manifest_lists(table, snapshots)
    assert raised.value.path == snapshots[5].manifest_list
