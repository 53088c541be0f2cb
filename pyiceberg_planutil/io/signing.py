"""S3 through fsspec, with each request signed by a REST catalog.

pyiceberg hangs its signer on an `S3FileSystem` that the whole process shares. So a request may be signed for another
table, or not at all while a new thread replaces the signer. Here each signer has a filesystem of its own.
"""

import re
from typing import Any

from aiobotocore.session import AioSession
from botocore import UNSIGNED
from pyiceberg.exceptions import SignError
from pyiceberg.io import S3_SIGNER, InputFile, OutputFile
from pyiceberg.io.fsspec import FsspecFileIO, S3V4RestSigner
from pyiceberg.typedef import Properties
from s3fs import S3FileSystem

_SIGNER_PROPERTY = re.compile(r"uri|token|auth\.manager|(header|s3\.signer)\..*")


class SigningFileIO(FsspecFileIO):
    def __init__(self, properties: Properties) -> None:
        super().__init__({name: value for name, value in properties.items() if name != S3_SIGNER})
        self._signer = {name: value for name, value in properties.items() if _SIGNER_PROPERTY.fullmatch(name)}

    def get_fs(self, scheme: str, hostname: str | None = None) -> Any:
        unsigned = super().get_fs(scheme, hostname)
        return _SignedS3(self._signer, **unsigned.storage_options) if isinstance(unsigned, S3FileSystem) else unsigned

    def delete(self, location: str | InputFile | OutputFile) -> None:
        """fsspec's `rm` names the file in the body of a request to the bucket, which no catalog is shown or signs."""
        path = location if isinstance(location, str) else location.location
        if path.startswith("s3"):
            self.get_fs("s3").rm_file(path)
        else:
            super().delete(path)


class _SignedS3(S3FileSystem):  # type: ignore[misc]
    """fsspec keeps an instance for each set of arguments, so tables and tasks with the same signer share one."""

    def __init__(self, signer: Properties, config_kwargs: dict[str, Any], **options: Any) -> None:
        session = AioSession()
        session.register("before-sign.s3", S3V4RestSigner(signer))
        super().__init__(session=session, config_kwargs=config_kwargs | {"signature_version": UNSIGNED}, **options)

    async def _info(self, path: str, *arguments: Any, **options: Any) -> Any:
        """s3fs looks for a folder where it finds no file, and Nessie signs no listing."""
        try:
            return await super()._info(path, *arguments, **options)
        except SignError as error:
            if "list-type=" in str(error):
                raise FileNotFoundError(path) from None
            raise
