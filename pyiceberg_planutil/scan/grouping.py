"""Finding the `group_by` fields in each partition spec."""

from collections.abc import Sequence

from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import VoidTransform


class Grouping:
    """Partition fields, known across specs by their source column and transform, since names can change."""

    def __init__(self, names: Sequence[str], metadata: TableMetadata, case_sensitive: bool) -> None:
        fold = str if case_sensitive else str.lower
        specs = [*metadata.partition_specs, metadata.spec()]  # the current spec's names win
        known = {fold(f.name): f for spec in specs for f in spec.fields if not isinstance(f.transform, VoidTransform)}
        for name in names:
            if fold(name) not in known:
                raise ValueError(
                    f"group_by must name partition fields ({', '.join(known) or 'there are none'}): {name!r}"
                )
        self._fields = [known[fold(name)] for name in names]

    def __call__(self, spec: PartitionSpec) -> list[int]:
        """Return where a spec's partition values hold the fields."""
        present = [_meaning(field) for field in spec.fields]
        for field in self._fields:
            if _meaning(field) not in present:
                raise ValueError(
                    f"Cannot group by {field.name!r}: some files have partition spec {spec.spec_id}, which lacks it"
                )
        return [present.index(_meaning(field)) for field in self._fields]


def _meaning(field: PartitionField) -> tuple[int, str]:
    return field.source_id, str(field.transform)
