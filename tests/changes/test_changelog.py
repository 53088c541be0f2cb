"""`net_changes` and `pair_updates`. The conformance suite compares them with Spark's."""

import random
from collections import Counter

import pyarrow as pa
import pytest

from pyiceberg_planutil import net_changes, pair_updates

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "tags": pa.list_(pa.string()),
        "_change_type": pa.string(),
        "_change_ordinal": pa.int32(),
        "_commit_snapshot_id": pa.int64(),
    }
)


def changes(*rows):
    """Each row is an id, a tag, a change type and an ordinal."""
    values = ((number, [tag], kind, ordinal, 100 - ordinal) for number, tag, kind, ordinal in rows)
    return pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in values], SCHEMA)


def test_a_net_change_has_the_commit_since_which_it_holds():
    history = [(1, "a", "INSERT", 0), (1, "a", "DELETE", 1), (1, "a", "INSERT", 2), (1, "a", "INSERT", 3)]
    others = [(None, None, "DELETE", 0), (None, None, "INSERT", 3), (2, "a", "INSERT", 1), (2, "b", "DELETE", 1)]
    assert net_changes(changes(*reversed(history), *others)) == changes(others[3], others[2], *history[2:])


@pytest.mark.parametrize("seed", range(5))
def test_net_changes_lead_to_the_same_rows(seed):
    rng = random.Random(seed)
    rows = [(rng.randrange(9), rng.choice("ab"), rng.choice(["INSERT", "DELETE"]), at // 9) for at in range(90)]
    inserted, deleted = (Counter(row[:2] for row in rows if row[2] == kind) for kind in ("INSERT", "DELETE"))
    net = net_changes(changes(*rows)).to_pylist()
    for kind, expected in ("INSERT", inserted - deleted), ("DELETE", deleted - inserted):
        assert Counter((row["id"], *row["tags"]) for row in net if row["_change_type"] == kind) == expected


@pytest.mark.parametrize(("kind", "opposite"), [("INSERT", "DELETE"), ("DELETE", "INSERT")])
def test_equal_rows_keep_their_own_commits_and_the_latest_is_undone_first(kind, opposite):
    history = [(1, "a", kind, 0), (1, "a", kind, 1), (1, "a", opposite, 2), (1, "a", kind, 3)]
    assert net_changes(changes(*history[:2])) == changes(*history[:2])
    assert net_changes(changes(*history)) == changes(history[0], history[3])


def test_updates_are_paired_within_a_commit():
    rows = changes((1, "b", "INSERT", 0), (1, "a", "DELETE", 0), (2, "a", "DELETE", 0), (2, "b", "INSERT", 1))
    assert pair_updates(rows, "id") == changes(
        (1, "a", "UPDATE_BEFORE", 0), (2, "a", "DELETE", 0), (1, "b", "UPDATE_AFTER", 0), (2, "b", "INSERT", 1)
    )
    assert set(pair_updates(rows, ["id", "tags"])["_change_type"].to_pylist()) == {"INSERT", "DELETE"}


def test_a_carry_over_is_no_update():
    assert pair_updates(changes((1, "a", "DELETE", 0), (1, "a", "INSERT", 0)), "id") == changes()


@pytest.mark.parametrize("kind", ["INSERT", "DELETE"])
def test_a_key_that_is_not_unique_is_an_error(kind):
    with pytest.raises(ValueError, match=r"not unique.*'id': 7"):
        pair_updates(changes((1, "a", kind, 0), (7, "a", kind, 0), (7, "b", kind, 0)), "id")


def test_no_rows():
    assert net_changes(changes()) == pair_updates(changes(), "id") == changes()


def test_bad_input():
    rows = changes((1, "a", "INSERT", 0))
    with pytest.raises(TypeError, match="pyarrow Table"):
        net_changes(rows.to_pylist())
    with pytest.raises(ValueError, match="lack _change_ordinal"):
        net_changes(rows.drop_columns("_change_ordinal"))
    with pytest.raises(ValueError, match="UPDATE_AFTER"):
        net_changes(changes((1, "a", "UPDATE_AFTER", 0)))
    with pytest.raises(ValueError, match="one plan"):
        net_changes(pa.concat_tables([rows, rows.set_column(4, SCHEMA.field(4), [[5]])]))
    for key in "ID", [], "_change_type":
        with pytest.raises(ValueError, match="key must name"):
            pair_updates(rows, key)
