"""What the tests of changes share."""

from pyiceberg_planutil import plan_changes


def listed(rows, column="id"):
    """Give changes as sorted text such as "0+7": the ordinal, a sign and the value."""
    signs = {"INSERT": "+", "DELETE": "-"}
    return sorted(f"{r['_change_ordinal']}{signs[r['_change_type']]}{r[column]}" for r in rows.to_pylist())


def last_commit(writer, **options):
    parent = writer.table.current_snapshot().parent_snapshot_id
    return plan_changes(writer.table, from_snapshot_id_exclusive=parent, **options)


def rows(*ids, text="a"):
    return {"id": ids, "text": [text] * len(ids)}


def with_each_kind_of_commit(writer):
    """Write a history into an empty v2 table, and give its changes."""
    writer.append(first := writer.data_file(rows(1, 2, 3)), second := writer.data_file(rows(4, 5, 6)))
    writer.commit("overwrite", [copy := writer.data_file({"id": [1, 2], "text": ["a", "b"]})], [first])
    writer.commit("replace", [writer.data_file({"id": [1, 2], "text": ["a", "b"]})], [copy])
    writer.delete(writer.position_deletes({second: [0]}))
    writer.commit("overwrite", [writer.equality_deletes({"id": [4, 5]}), writer.data_file(rows(5, 7, text="c"))])
    return sorted(["0+1", "0+2", "0+3", "0+4", "0+5", "0+6", "1-2", "1-3", "1+2", "2-4", "3-5", "3+5", "3+7"])
