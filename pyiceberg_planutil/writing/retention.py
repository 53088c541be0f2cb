"""Keeping a branch's retention, which a commit must state again, though another writer may be changing it."""

import logging
from typing import Any

from pydantic import Field
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import Table, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRef, SnapshotRefType

from pyiceberg_planutil.io.catalogs import name_of, send_commit
from pyiceberg_planutil.io.faults import describe, masked
from pyiceberg_planutil.io.handle import TableHandle
from pyiceberg_planutil.io.storage import CLEANUP_SECONDS, read_table_metadata

logger = logging.getLogger(__name__)


class _AssertRef(update.AssertRefSnapshotId):
    """Where pyiceberg checks a commit, this covers the retention too. A REST catalog is sent only the snapshot id."""

    seen: SnapshotRef | None = Field(exclude=True)

    def validate(self, base_metadata: TableMetadata | None) -> None:  # type: ignore[override]
        super().validate(base_metadata)
        if base_metadata is not None and base_metadata.refs.get(self.ref) != self.seen:
            raise CommitFailedException(f"The retention of the branch {self.ref} has changed")


def branch_is(branch: str, ref: SnapshotRef | None) -> Any:
    """Return the requirement that a branch is as it was seen."""
    return _AssertRef.model_validate({"ref": branch, "snapshot-id": ref and ref.snapshot_id, "seen": ref})


def move_branch(branch: str, ref: SnapshotRef | None, snapshot_id: int) -> Any:
    """Return the update that moves a branch, and gives it the retention of `ref`."""
    fields = ref.model_dump() if ref else {"type": SnapshotRefType.BRANCH}
    return update.SetSnapshotRefUpdate.model_validate(fields | {"ref-name": branch, "snapshot-id": snapshot_id})


def restore_retention(table: Table, io: TableHandle, branch: str, seen: SnapshotRef | None, seen_in: str) -> None:
    """After a commit that was made from the metadata file `seen_in`, set again a retention that it has overwritten."""
    log = table.metadata.metadata_log
    if seen is None or not log or (replaced := log[-1].metadata_file) == seen_in:
        return
    try:
        wanted, now = read_table_metadata(io, replaced, CLEANUP_SECONDS).refs.get(branch), table.metadata.refs[branch]
        if wanted is not None and wanted.snapshot_id == seen.snapshot_id and wanted != seen:
            send_commit(table, (move_branch(branch, wanted, now.snapshot_id),), (branch_is(branch, now),))
    except Exception as error:  # The commit has landed, and must not be reported as failed.
        reason = describe(masked(error, io.secrets))
        logger.warning("A commit may have undone a change to the retention of %s: %s", name_of(table), reason)
