"""Azurite's blob service on loopback, with an empty container at `WAREHOUSE`.

Azure's clients go to the real service and to cloud metadata addresses whenever they lack a key or an endpoint. So
give them all of `azure_properties`, and never a part.
"""

import os
import re
import shutil
import subprocess
import sys
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from azure.storage.blob import BlobServiceClient

from testbed.s3 import FILE_IOS

WAREHOUSE = "abfss://lake"
ACCOUNT = "testbed"
KEY = b64encode(b"made-up-account-key").decode()

_OPTIONS = "--blobHost 127.0.0.1 --blobPort 0 --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent"


@contextmanager
def azurite() -> Iterator[str]:
    """Start the server, and give its host and port. `npm install --prefix .venv azurite` installs it."""
    folders = os.pathsep.join([str(Path(sys.prefix, "node_modules", ".bin")), os.environ["PATH"]])
    if not (program := shutil.which("azurite-blob", path=folders)):
        raise FileNotFoundError(f"azurite-blob is not installed. Run: npm install --prefix {sys.prefix} azurite")
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with (
        TemporaryDirectory() as scratch,
        subprocess.Popen(
            [program, *_OPTIONS.split()], cwd=scratch, env=environment, stdout=subprocess.PIPE, text=True
        ) as server,
    ):
        try:
            listening = (re.search(r"listens on http://(127\.0\.0\.1:\d+)", line) for line in server.stdout)
            authority = next(filter(None, listening))[1]
            with BlobServiceClient.from_connection_string(_connection_string(authority, KEY)) as client:
                client.create_container(WAREHOUSE.removeprefix("abfss://"))
            yield authority
        finally:
            server.kill()


def azure_properties(authority: str, file_io: str, key: str = KEY) -> dict[str, str]:
    """Give catalog properties for one of `FILE_IOS`. adlfs finds its endpoint in the last two, Arrow in the others."""
    return {
        "py-io-impl": FILE_IOS[file_io],
        "adls.account-name": ACCOUNT,
        "adls.account-key": key,
        "adls.blob-storage-authority": authority,
        "adls.dfs-storage-authority": authority,
        "adls.blob-storage-scheme": "http",
        "adls.dfs-storage-scheme": "http",
        "adls.account-host": authority,
        "adls.connection-string": _connection_string(authority, key),
    }


def _connection_string(authority: str, key: str) -> str:
    endpoint = f"http://{authority}/{ACCOUNT}"
    return f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={key};BlobEndpoint={endpoint}"
