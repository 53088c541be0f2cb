"""Refusing upserts that are a stream's own rows, where those do not say which row of a key is to stay.

Upserts that a consumer has worked out from the rows, such as totals, are taken as they are.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyiceberg_planutil.changes.tasks import CHANGE_ORDINAL, CHANGE_TYPE, DELETE, ChangeScanTask
from pyiceberg_planutil.core.files import Flags
from pyiceberg_planutil.expressions.values import TIMESTAMP_TYPES
from pyiceberg_planutil.progress.batches import StreamBatch
from pyiceberg_planutil.progress.rollbacks import START_AFRESH
from pyiceberg_planutil.scan.plan import ScanPlan
from pyiceberg_planutil.sinks.keys import Picker, comparable
from pyiceberg_planutil.sinks.matching import Matching
from pyiceberg_planutil.sinks.old_rows import OldRows
from pyiceberg_planutil.sinks.outcome import LABEL_UPSERTS, PASS_VERSION
from pyiceberg_planutil.sinks.schemas import source_fields
from pyiceberg_planutil.writing.head import Head

_ARE_DELETES = f"{CHANGE_TYPE.name} = '{DELETE}'"


def refuse_repeats_in_first_load(matching: Matching, old: OldRows, is_own: Flags, batch: StreamBatch) -> None:
    """A first load gives its files in no order of time, so a later batch of it may have a key's older row."""
    changes = matching.changes
    if not batch.span.start.is_in_first_load or not is_own.any():
        return
    if set(changes.names) <= set(batch.plan.schema.names) or len(changes) == batch.plan.count():
        raise ValueError(
            f"The key is not unique: the source has several rows with {changes.key(old.keys[is_own][0])}, and a first"
            f" load does not tell which came last. {PASS_VERSION}. {LABEL_UPSERTS}. Or delete the extra rows in the"
            f" source, then {START_AFRESH}"
        )


def refuse_unlabelled_deletes(matching: Matching, head: Head, old: OldRows, batch: StreamBatch) -> None:
    """A DELETE without its label would write again the row that the table has, or bring one that it must not have."""
    changes = matching.changes
    if not _may_delete(batch.plan):
        return
    if (changes.lengths > 1).any() and len(changes) == batch.plan.count():
        raise _unlabelled_error(matching, int(changes.lengths.argmax()))
    loses_rows = _loses_rows(matching, batch)
    if loses_rows is None:
        is_one_for_one = len(changes) == batch.plan.count() and batch.plan.narrow(_ARE_DELETES).count() > 0
        is_suspect = np.isin(np.arange(len(changes.lasts)), old.keys) & is_one_for_one
    else:
        is_suspect = loses_rows
    if not is_suspect.any():
        return
    values = matching.value_numbers(head, old, is_suspect, _lasting_columns(matching, batch))
    is_suspect[old.keys[values.given[changes.lasts][old.keys] != values.old]] = False
    if is_suspect.any():
        raise _unlabelled_error(matching, int(is_suspect.argmax()))


def _may_delete(plan: ScanPlan) -> bool:
    tasks = (split.task for task in plan.tasks for split in task.splits)
    return any(isinstance(task, ChangeScanTask) and task.change.change_type == DELETE for task in tasks)


def _loses_rows(matching: Matching, batch: StreamBatch) -> Flags | None:
    """Tell for each key whether the source deletes more rows of it than it inserts, if it has the key's columns."""
    changes, source = matching.changes, batch.plan.request.selected
    names = [changes.schema.find_column_name(field_id) or "" for field_id in changes.key_ids]
    if not set(names) <= set(source.column_names):
        return None
    if any(source.find_type(name) != changes.schema.find_type(name) for name in names):
        return None
    plan = batch.plan.narrow(selected_fields=[*names, CHANGE_TYPE.name])
    pick = Picker(plan.schema, source, [source.find_field(name).field_id for name in names])
    steps = [
        comparable(pick(rows)).append_column("lost", pc.if_else(pc.equal(rows[CHANGE_TYPE.name], DELETE), 1, -1))
        for rows in plan.to_arrow_batch_reader()
    ]
    keys, loses_rows = comparable(changes.keys), np.zeros(len(changes.lasts), np.bool_)
    if steps:
        totals = pa.concat_tables(steps).group_by(keys.column_names).aggregate([("lost", "sum")])
        numbered = keys.append_column("key", pa.arange(0, len(keys)))
        losing = numbered.join(totals.filter(pc.field("lost_sum") > 0), keys.column_names, join_type="left semi")
        loses_rows[losing["key"].to_numpy()] = True
    return loses_rows


def _lasting_columns(matching: Matching, batch: StreamBatch) -> set[str]:
    """Leave out the times that the consumer adds, which differ from call to call."""
    of_source = {field.name for field in source_fields(batch)}
    fields = matching.changes.schema.fields
    return {f.name for f in fields if f.name in of_source or not isinstance(f.field_type, TIMESTAMP_TYPES)}


def _unlabelled_error(matching: Matching, key: int) -> ValueError:
    return ValueError(
        f"The batch deletes rows, but those that were given lack {CHANGE_TYPE.name} and {CHANGE_ORDINAL.name}, so the"
        f" deleted row with {matching.changes.key(key)} would be written as an upsert. Keep both columns."
        f" {LABEL_UPSERTS}"
    )
