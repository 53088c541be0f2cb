"""Comparing plans that were made in different ways."""

from pyiceberg_planutil.core.files import data_sequence_number
from testbed.tables import Layout, schema_of


def with_many_manifests(create, version=2):
    """Give a table of ids 0 to 69 but for 1, 12 and 33, in a manifest for each of 7 days and 2 of deletes."""
    writer = create(schema_of(id="long", day="int"), partition_by=["day"], version=version)
    files = [
        writer.data_file({"id": range(10 * day, 10 * day + 10), "day": [day] * 10}, Layout(group_rows=4))
        for day in range(7)
    ]
    for file in files:
        writer.append(file)
    by_position = writer.deletion_vectors if version >= 3 else lambda positions: [writer.position_deletes(positions)]
    writer.delete(*by_position({files[0]: [1]}), *by_position({files[3]: [3]}))
    writer.delete(writer.equality_deletes({"id": [12]}))
    return writer.table


def described(plan):
    """Give all that a plan holds, split for split, but for the time that it took."""

    def split_facts(split):
        task = split.task
        deletes = sorted(delete.file_path for delete in task.delete_files)
        return split, split.weight, repr(task.file), data_sequence_number(task.file), deletes, task.residual

    tasks = [(task.grouping_key, list(map(split_facts, task.splits))) for task in plan.tasks]
    return tasks, plan.report.to_dict() | {"total_planning_duration": None}
