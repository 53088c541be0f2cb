"""The seeded tables. Each is written once into .bench/, and reused until its folder is deleted."""

import random
from pathlib import Path

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import IcebergBaseModel

ROOT = Path(__file__).parents[2].joinpath(".bench").resolve()
BATCH_SOURCE = "1k-snapshots"
"""The table whose stream gives the batches that sinks record."""


def location(name: str) -> str:
    """The location of the table's metadata file."""
    return (ROOT / name / "complete").read_text()


def write_copy(metadata: TableMetadata, folder: Path, **changes: object) -> str:
    """Make a table in `folder` that names another's files and writes new ones there. Hadoop's catalog can load it."""
    path = folder / "metadata" / "v1.metadata.json"
    path.parent.mkdir(parents=True)
    copy = metadata.model_copy(update={"location": folder.as_uri(), "metadata_log": [], **changes})
    path.write_text(IcebergBaseModel.model_dump_json(copy))  # pyiceberg's own method refuses format v3
    return path.as_uri()


def load_into_page_cache(name: str) -> None:
    """Read all of a table's files, or the first side to run would pay for the disk."""
    for path in filter(Path.is_file, (ROOT / name).rglob("*")):
        with path.open("rb") as file:
            while file.read(2**20):
                pass


def on_s3(name: str) -> bool:
    return name.startswith("s3-")


def seeded_weights(items: int = 10, lookback: int = 10, **_: object) -> tuple[list[int], int, int]:
    """Weights for a bare packer, with the target weight and the lookback to pack them by."""
    return random.Random(0).choices(range(4, 100), k=items), 128, lookback
