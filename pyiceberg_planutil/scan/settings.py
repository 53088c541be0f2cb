"""The settings of a plan, and where each comes from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import VoidTransform

from pyiceberg_planutil.arguments import byte_count, whole_number
from pyiceberg_planutil.core.planning import DEFAULT_LOOKBACK, DEFAULT_OPEN_FILE_COST, DEFAULT_SPLIT_SIZE, Rules, Weigh
from pyiceberg_planutil.errors import argument
from pyiceberg_planutil.manifests.table import partition_field_identity

Origin = Literal["argument", "scan option", "table property", "default"]


class SplitSettings(TypedDict, total=False):
    """The keyword arguments of `plan_scan`, for functions that pass them on."""

    split_size: int | str | None
    lookback: int | None
    open_file_cost: int | str | None
    parallelism: int | None
    group_by: str | Sequence[str] | None
    weigh: Weigh


@dataclass(frozen=True)
class Settings:
    rules: Rules
    origins: Mapping[str, Origin]

    @property
    def stated_open_file_cost(self) -> int:
        """What the user has set, or else 0."""
        return 0 if self.origins["open_file_cost"] == "default" else self.rules.open_file_cost


def _count(name: str, value: int | str) -> int:
    if isinstance(value, str) and not value.strip().removeprefix("-").isdecimal():
        raise ValueError(f"{name} must be a whole number: {value!r}")
    return whole_number(name, int(value) if isinstance(value, str) else value)


class _Property(NamedTuple):
    """A setting that the table or the scan can give too."""

    key: str
    spark_option: str
    default: int
    parse: Callable[[str, Any], int]


_PROPERTIES = {
    "split_size": _Property("read.split.target-size", "split-size", DEFAULT_SPLIT_SIZE, byte_count),
    "lookback": _Property("read.split.planning-lookback", "lookback", DEFAULT_LOOKBACK, _count),
    "open_file_cost": _Property(
        "read.split.open-file-cost", "file-open-cost", DEFAULT_OPEN_FILE_COST, partial(byte_count, minimum=0)
    ),
}


def resolve(arguments: SplitSettings, options: Mapping[str, Any], properties: Mapping[str, Any]) -> Settings:
    """Take each setting from the arguments, else the scan's options, else the table's properties, else its default."""
    known = SplitSettings.__annotations__.keys()
    if unknown := arguments.keys() - known:
        raise TypeError(f"Unknown setting {min(unknown)!r}; the settings are {', '.join(known)}")
    values: dict[str, Any] = {}
    origins: dict[str, Origin] = {}
    for name, (key, spark_option, default, parse) in _PROPERTIES.items():
        candidates: list[tuple[Origin, str, Any]] = [
            ("argument", name, arguments.get(name)),
            ("scan option", f"The scan option {key}", options.get(key)),
            ("scan option", f"The scan option {spark_option}", options.get(spark_option)),
            ("table property", f"The table property {key}", properties.get(key)),
            ("default", name, default),
        ]
        origins[name], label, value = next(candidate for candidate in candidates if candidate[2] is not None)
        values[name] = parse(label, value)
    for name, value in _only_from_arguments(arguments).items():
        values[name] = value
        origins[name] = "default" if value == getattr(Rules, name) else "argument"
    return Settings(Rules(**values), origins)


def _only_from_arguments(arguments: SplitSettings) -> dict[str, Any]:
    parallelism, weigh = arguments.get("parallelism"), arguments.get("weigh", "file")
    if weigh not in get_args(Weigh):
        raise ValueError(f"weigh must be 'file' or 'projected': {weigh!r}")
    return {
        "parallelism": None if parallelism is None else whole_number("parallelism", parallelism),
        "group_by": _field_names(arguments.get("group_by")),
        "weigh": weigh,
    }


def _field_names(group_by: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if group_by is None:
        return None
    names = (group_by,) if isinstance(group_by, str) else tuple(group_by)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"group_by must be the names of partition fields: {group_by!r}")
    return names or None


class Grouping:
    """The `group_by` fields, known across specs by their source column and transform, since names can change."""

    def __init__(self, names: Sequence[str], metadata: TableMetadata, case_sensitive: bool) -> None:
        fold = str if case_sensitive else str.lower
        specs = [*metadata.partition_specs, metadata.spec()]  # the current spec's names win
        known = {fold(f.name): f for spec in specs for f in spec.fields if not isinstance(f.transform, VoidTransform)}
        for name in names:
            if fold(name) not in known:
                choices = ", ".join(known) or "there are none"
                raise ValueError(argument("group_by") + f" must name partition fields ({choices}): {name!r}")
        self._fields = [known[fold(name)] for name in names]

    def __call__(self, spec: PartitionSpec) -> list[int]:
        """Return where a spec's partition values hold the fields."""
        present = [partition_field_identity(field) for field in spec.fields]
        for field in self._fields:
            if partition_field_identity(field) not in present:
                raise ValueError(
                    f"Cannot group by {field.name!r}: some files have partition spec {spec.spec_id}, which lacks it"
                )
        return [present.index(partition_field_identity(field)) for field in self._fields]
