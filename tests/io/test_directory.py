"""A checkpoint in a store is reached through the table's own FileIO, or not at all."""

from unittest.mock import Mock

import pytest
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO

from pyiceberg_planutil import CheckpointError
from pyiceberg_planutil.io.directory import open_directory


@pytest.mark.parametrize("login", ["adls.connection-string", "adls.token", "adls.sas-token.acct"])
def test_a_login_that_arrow_would_drop_is_refused_before_any_client_is_made(monkeypatch, login):
    monkeypatch.setattr("pyarrow.fs.AzureFileSystem", client := Mock())
    with pytest.raises(CheckpointError, match=f"does not use {login}.*FsspecFileIO"):
        open_directory("abfss://lake/checkpoint", PyArrowFileIO({login: "made-up"}))
    client.assert_not_called()


def test_a_file_io_that_cannot_list_is_not_replaced_by_another():
    io = Mock(FileIO, properties={}, new_input=lambda location: object())
    with pytest.raises(CheckpointError, match="cannot list files"):
        open_directory("custom://lake/checkpoint", io).names()
