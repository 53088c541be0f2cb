"""The sizes of data files."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyiceberg_planutil.arguments import MIB, byte_count
from pyiceberg_planutil.errors import argument

_TARGET_PROPERTY = "write.target-file-size-bytes"
_DEFAULT_TARGET = 512 * MIB
_MOST_GROWTH = 1.1


@dataclass(frozen=True)
class FileSizes:
    """The sizes of files that need no rewriting, and the one to aim at."""

    least: int
    target: int
    most: int

    @classmethod
    def of(
        cls,
        properties: Mapping[str, str],
        target: int | str | None = None,
        least: int | str | None = None,
        most: int | str | None = None,
    ) -> "FileSizes":
        """Take the sizes that are given, and for the others the table's target and Java's shares of it."""
        if target is None:
            aim = byte_count(
                f"The table property {_TARGET_PROPERTY}", properties.get(_TARGET_PROPERTY, _DEFAULT_TARGET)
            )
        else:
            aim = byte_count("target_file_size", target)
        least = int(0.75 * aim) if least is None else byte_count("min_file_size", least, minimum=0)
        most = max(int(1.8 * aim), aim + 1) if most is None else byte_count("max_file_size", most)
        if least >= aim:
            raise ValueError(argument("min_file_size") + f" must be below the target of {aim:,} bytes: {least:,}")
        if most <= aim:
            raise ValueError(argument("max_file_size") + f" must be above the target of {aim:,} bytes: {most:,}")
        return cls(least, aim, most)

    @property
    def stretched(self) -> int:
        """How large the last file may grow, so that no small one has to follow it."""
        return int(min(_MOST_GROWTH * self.target, (self.target + self.most) / 2))

    def expected_files(self, size_bytes: int) -> int:
        """Return how many files so many bytes should become.

        >>> [FileSizes(75, 100, 180).expected_files(size) for size in (1, 105, 120, 1020)]
        [1, 1, 2, 10]
        """
        whole, rest = divmod(size_bytes, self.target)
        rest_needs_a_file = rest > self.least or size_bytes >= whole * self.stretched
        return whole + 1 if rest_needs_a_file else whole
