"""Reads, checkpoints and compaction on Azure storage, through each of pyiceberg's FileIOs."""

import traceback
from base64 import b64encode

import pytest
from pyiceberg.io import load_file_io

from conformance.stores import check_reading_and_compacting, check_resuming_and_taking_over
from pyiceberg_planutil import CheckpointError, MicroBatchPlanner, ReadLimit, UnreadableFileError, plan_scan
from pyiceberg_planutil.errors import Failure
from pyiceberg_planutil.io import directory
from testbed.azure import ACCOUNT, WAREHOUSE, azure_properties, azurite
from testbed.s3 import FILE_IOS
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.support.hooks import must_run
from tests.support.streaming import append, drain


@pytest.fixture(scope="module")
def authority():
    with azurite() as started:
        yield started


@pytest.fixture(params=FILE_IOS)
def kind(request):
    return request.param


@pytest.fixture
def writer(authority, kind, tmp_path):
    with sqlite_catalog(tmp_path, warehouse=WAREHOUSE, **azure_properties(authority, kind)) as catalog:
        yield TableWriter.create(catalog, schema_of(id="long"))


def test_every_format_is_read_and_compacted(writer):
    check_reading_and_compacting(writer)


def test_a_checkpoint_is_resumed_and_taken_over(writer, kind, tmp_path):
    # Only adlfs understands the account's name in a location. The endpoint is still that of the properties.
    container = f"{WAREHOUSE}@{ACCOUNT}.dfs.core.windows.net" if kind == "fsspec" else WAREHOUSE
    check_resuming_and_taking_over(writer, f"{container}/{tmp_path.name}")


@pytest.mark.parametrize("kind", ["pyarrow"])
def test_a_save_that_is_cut_short_leaves_the_state_before_it(writer, tmp_path, monkeypatch):
    """Arrow makes an empty blob as it opens one. Here nothing more reaches the store."""

    def batches():
        return MicroBatchPlanner(writer.table).batches(ReadLimit(1), checkpoint=f"{WAREHOUSE}/{tmp_path.name}")

    @must_run
    def open_and_fail(path, content, io):
        io.new_output(path).create(overwrite=True).close()
        raise PermissionError("The store refuses")

    append(writer, 1, 2, 3)
    next(running := batches()).commit()
    batch = next(running)
    with monkeypatch.context() as patch:
        patch.setattr(directory, "upload", open_and_fail)
        with pytest.raises(CheckpointError, match="refuses"):
            batch.commit()
    assert drain(batches()) == [[2], [3]]


def test_a_wrong_key_is_a_refusal_and_is_not_shown(writer, authority, kind):
    append(writer, 1)
    key = b64encode(b"another-made-up-key").decode()
    scan = writer.table.scan().update(io=load_file_io(azure_properties(authority, kind, key)), catalog=None)
    with pytest.raises(UnreadableFileError) as caught:
        plan_scan(scan)
    assert caught.value.failure is Failure.REFUSED
    assert key not in "".join(traceback.format_exception(caught.value))
