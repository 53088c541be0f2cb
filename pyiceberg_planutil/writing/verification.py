"""Making sure that files which another process wrote can be committed."""

from collections.abc import Sequence

import pyarrow.parquet as pq
from more_itertools import consume
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, FileFormat

from pyiceberg_planutil.errors import RewriteError, UnreadableFileError
from pyiceberg_planutil.io.storage import open_file, threads_for
from pyiceberg_planutil.io.threads import map_in_order


def check_files(io: FileIO, files: Sequence[DataFile]) -> None:
    """Raise unless each new file can be read from here, and has the size and the rows that its entry will record."""

    def check(file: DataFile) -> None:
        try:
            with open_file(io, file.file_path) as opened:
                if opened.size != file.file_size_in_bytes:
                    raise ValueError(
                        f"it has {opened.size:,} bytes, not the {file.file_size_in_bytes:,} that were written"
                    )
                is_parquet = file.file_format == FileFormat.PARQUET
                if is_parquet and pq.read_metadata(opened.for_arrow()).num_rows != file.record_count:
                    raise ValueError(f"it does not have the {file.record_count:,} rows that were written")
        except UnreadableFileError as error:
            refusal = RewriteError(f"Cannot commit the new file {error.path}: {error.reason}")
            refusal.failure = error.failure
            raise refusal from error

    if files:
        consume(map_in_order(check, files, threads_for(files[0].file_path)))
