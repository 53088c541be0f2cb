"""Masking changes the text of credentials, and nothing else."""

import errno
import traceback

import pytest
import requests
from botocore.exceptions import ClientError
from pyiceberg.exceptions import NoSuchTableError
from sqlalchemy.exc import OperationalError

from pyiceberg_planutil import HistoryError, MicroBatchPlanner, StreamingOffset
from pyiceberg_planutil.io.faults import masked, redact
from testbed.tables import TableWriter, schema_of
from tests.support.compaction import local
from tests.support.streaming import append, drain, expire

CREDENTIALS = """
    token credential password client_secret jdbc.password s3.access-key-id s3.secret-access-key s3.session-token
    s3.sse.key client.session-token adls.account-key adls.sas-token adls.sas-token.lake.dfs.core.windows.net
    adls.connection-string adls.client-secret gcs.oauth2.token gcs.decryption-key gcp.bigquery.credentials-info
    hf.token header.Authorization header.X-Api-Key s3.signer.endpoint mystore.secret-key
    header.X-Token-Value header.X-Client-Secret-V2 header.Cookie
"""
HARMLESS = """
    primary-key sort.key kafka.key.format tokenizer secret-columns password-policy token_url
    gcs.oauth2.token-expires-at client.refresh-credentials-endpoint write.upsert.keys header.X-Iceberg-Access-Delegation
"""


def test_only_credentials_are_masked():
    names = f"{CREDENTIALS} {HARMLESS}".split()
    assert [name for name in names if redact("hunter2", {name: "hunter2"}) == "***"] == CREDENTIALS.split()


@pytest.mark.parametrize(
    "error",
    [
        NoSuchTableError("No table for hunter2"),
        FileNotFoundError(errno.ENOENT, "No hunter2", "s3://lake/hunter2"),
        requests.ConnectionError(ValueError("hunter2")),
        ClientError({"Error": {"Code": "Bad", "Message": "hunter2"}}, "Get"),
        OperationalError("SELECT 1", {}, Exception("hunter2")),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_keeps_its_type_and_its_cause(error):
    error.__cause__ = cause = TimeoutError("hunter2")
    assert masked(error, {"token": "hunter2"}) is error
    assert error.__cause__ is cause
    assert "hunter2" not in "".join(traceback.format_exception(error)) + repr(error)


def test_an_error_whose_text_is_fixed_is_replaced():
    class FixedError(Exception):
        def __str__(self):
            return "it is hunter2"

    assert str(masked(FixedError(), {"token": "hunter2"})) == "FixedError: it is ***"


@pytest.mark.parametrize("name", ["primary-key", "token"])
@pytest.mark.parametrize("fate", ["dropped", "expired"])
def test_a_property_that_is_in_the_tables_name_changes_no_error(catalog, name, fate):
    writer = TableWriter.create(catalog, schema_of(id="long"))
    writer.table.transaction().set_properties({name: writer.table.name()[-1][:5]}).commit_transaction()
    snapshots = [append(writer, number) for number in range(4)]
    table = catalog.load_table(writer.table.name())
    if fate == "dropped":
        batches = MicroBatchPlanner(table, start="latest").batches(every=0)
        catalog.drop_table(table.name())
    else:
        batches = MicroBatchPlanner(table, start=StreamingOffset(snapshots[0].snapshot_id, 0, False)).batches()
        append(writer, 4)
        expire(writer, *snapshots)
        for snapshot in snapshots:
            local(snapshot.manifest_list).unlink()
    with pytest.raises(HistoryError):
        drain(batches)
