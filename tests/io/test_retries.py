"""Which errors are waited out, for how long, and what ends the wait."""

import errno
import logging
import pickle
import signal
import threading
from itertools import count

import botocore.exceptions
import pytest
import requests
import sqlalchemy.exc
import urllib3.exceptions
from pyiceberg import exceptions
from pyiceberg.io.pyarrow import PyArrowFileIO

from pyiceberg_planutil import MicroBatchPlanner, UnreadableFileError, plan_scan
from pyiceberg_planutil.errors import Failure
from pyiceberg_planutil.io import retries
from pyiceberg_planutil.io.classification import failure_of
from pyiceberg_planutil.io.faults import naming_file
from tests.support.streaming import append, ids


def aws(code, status):
    response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return botocore.exceptions.ClientError(response, "GetTable")


def rest(kind, status):
    response = requests.Response()
    response.status_code = status
    error = kind("It failed")
    error.__cause__ = requests.HTTPError(response=response)
    return error


def sql(message):
    return sqlalchemy.exc.OperationalError("SELECT 1", {}, Exception(message))


PASSING = [
    ConnectionResetError(),
    TimeoutError(),
    requests.ConnectionError(),
    requests.ReadTimeout(),
    urllib3.exceptions.ProtocolError(),
    botocore.exceptions.EndpointConnectionError(endpoint_url="here"),
    botocore.exceptions.ReadTimeoutError(endpoint_url="here"),
    aws("ThrottlingException", 400),
    aws("InternalError", 500),
    rest(exceptions.RESTError, 408),
    rest(exceptions.TooManyRequestsError, 429),
    rest(exceptions.CommitStateUnknownException, 502),
    sql("server closed the connection unexpectedly"),
    sql("database is locked"),
    OSError("AWS Error UNKNOWN (HTTP status 503) during HeadObject operation: No response body."),
    OSError("GetProperties failed. Azure Error: [ServerBusy] 503 The server is busy."),
    OSError("google::cloud::Status(UNAVAILABLE: Retry policy exhausted"),
]
REFUSED = [
    PermissionError("Forbidden"),
    aws("ExpiredToken", 400),
    aws("AccessDeniedException", 400),
    OSError("AWS Error UNKNOWN (HTTP status 400) during HeadObject operation: No response body."),
    OSError("AWS Error ACCESS_DENIED during HeadObject operation: No response body."),
    OSError("GetProperties failed. Azure Error: [AuthenticationFailed] 403 Server failed to authenticate the request."),
]
LASTING = [
    FileNotFoundError("s3://lake/Slow Down"),
    OSError(errno.ENOSPC, "No space left on device"),
    OSError("Couldn't deserialize thrift: TProtocolException: Invalid data"),
    EOFError(),
    PermissionError(errno.EACCES, "Permission denied"),
    UnreadableFileError("s3://lake/ExpiredToken", "HTTP 503 Slow Down"),  # our own text means nothing
    rest(exceptions.CommitFailedException, 409),
    rest(NotImplementedError, 501),
    rest(exceptions.RESTError, 422),
    requests.exceptions.SSLError("[SSL: CERTIFICATE_VERIFY_FAILED]"),
    sql("password authentication failed for user"),
    sql("database or disk is full"),
]


@pytest.mark.parametrize("error", PASSING + REFUSED + LASTING, ids=lambda error: type(error).__name__)
def test_the_kinds_of_error(error):
    expected = Failure.PASSING if error in PASSING else Failure.REFUSED if error in REFUSED else Failure.LASTING
    with pytest.raises(UnreadableFileError) as caught, naming_file("s3://lake/file", {}):
        raise error
    from_a_worker = pickle.loads(pickle.dumps(caught.value))
    assert failure_of(error) is failure_of(from_a_worker) is expected


@pytest.fixture
def unreachable(monkeypatch):
    """`unreachable(path, on_attempt)` breaks every connection to a file."""
    real = PyArrowFileIO.new_input

    def arm(path, on_attempt=lambda: None):
        def new_input(io, location):
            if location != path:
                return real(io, location)
            on_attempt()
            raise ConnectionResetError("dropped")

        monkeypatch.setattr(PyArrowFileIO, "new_input", new_input)

    return arm


def test_the_waits_grow_and_end_after_a_minute(writer, unreachable, monkeypatch, caplog):
    waits = []
    monkeypatch.setattr(retries, "monotonic", lambda: 1 + sum(waits))
    monkeypatch.setattr(retries, "pause", lambda seconds: waits.append(seconds) or True)
    caplog.set_level(logging.INFO, "pyiceberg_planutil")
    unreachable(path := append(writer, 1).manifest_list)
    with pytest.raises(UnreadableFileError, match="dropped"):
        plan_scan(writer.table.scan())
    assert 60 <= sum(waits) < 65
    assert waits[0] <= 0.1
    assert waits[-1] >= 2
    logged = [(record.event, record.subject, record.attempt, record.wait_seconds) for record in caplog.records]
    assert logged == [("retry", path, attempt, wait) for attempt, wait in zip(count(1), waits)]


@pytest.fixture
def endless_waits(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 10_000)
    monkeypatch.setattr(retries, "LONGEST_WAIT_SECONDS", 10_000)


def join_workers():
    for thread in threading.enumerate():
        if thread.name == "planutil-worker":
            thread.join()


@pytest.mark.timeout(30)
@pytest.mark.parametrize("prefetch", [False, True])
def test_closing_a_stream_ends_its_wait(writer, unreachable, endless_waits, prefetch):
    planner = MicroBatchPlanner(writer.table, prefetch=prefetch)
    batches = planner.batches(every=0)
    unreachable(append(writer, 1).manifest_list, lambda: threading.Thread(target=planner.close).start())
    assert list(batches) == []
    join_workers()


@pytest.mark.timeout(30)
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_ends_the_waits_of_a_read(writer, unreachable, endless_waits):
    append(writer, 1, 2, 3)
    plan = plan_scan(writer.table.scan())
    unreachable(plan.tasks[0].splits[1].path, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        ids(plan)
    join_workers()
