"""Compaction writes, checks and removes its files through the table's `FileIO`."""

import pytest

from pyiceberg_planutil import CommitConflictError
from testbed.tables import schema_of
from tests.support.compaction import data_files, fill, ids, rewritten


def test_a_commit_and_a_conflict(create):
    writer = create(schema_of(id="long", kind="string"), partition_by=["kind"])
    writer.delete(writer.position_deletes({fill(writer, files=2, kind="a b/é")[0]: [0]}))
    (winner, won), (loser, lost) = rewritten(writer.table), rewritten(writer.table)

    winner.commit(won)
    with pytest.raises(CommitConflictError):
        loser.commit(lost)

    assert ids(writer.table) == list(range(1, 8))
    assert len(data_files(writer)) == 1
    assert not writer.table.io.new_input(lost[0].files[0].file_path).exists()
