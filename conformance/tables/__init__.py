"""Every table of the suite, one module a topic."""

from conformance.recipes import RECIPES
from conformance.tables import (  # noqa: F401
    equality_deletes,
    history,
    imported_files,
    layouts,
    partitions,
    position_deletes,
    row_lineage,
    schema_evolution,
    types,
)

__all__ = ["RECIPES"]
