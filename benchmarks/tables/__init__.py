"""The seeded tables. Each is written once into .bench/, and reused until its folder is deleted."""

import random
from pathlib import Path

ROOT = Path(__file__).parents[2] / ".bench"


def location(name: str) -> str:
    """The location of the table's metadata file."""
    return (ROOT / name / "complete").read_text()


def on_s3(name: str) -> bool:
    return name.startswith("s3-")


def seeded_weights(items: int = 10, lookback: int = 10, **_: object) -> tuple[list[int], int, int]:
    """Weights for a bare packer, with the target weight and the lookback to pack them by."""
    return random.Random(0).choices(range(4, 100), k=items), 128, lookback
