"""Refusing upserts that are a stream's own rows, where those do not say which row of a key is to stay.

Upserts that a consumer has worked out from the rows, such as totals, are taken as they are.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyiceberg_planutil._compat.python import cached_property
from pyiceberg_planutil.changes.tasks import CHANGE_ORDINAL, CHANGE_TYPE, DELETE, ChangeScanTask
from pyiceberg_planutil.core.files import Flags
from pyiceberg_planutil.expressions.values import TIMESTAMP_TYPES
from pyiceberg_planutil.progress.batches import StreamBatch
from pyiceberg_planutil.progress.rollbacks import START_AFRESH
from pyiceberg_planutil.sinks.given_changes import GivenChanges
from pyiceberg_planutil.sinks.keys import Picker, numbered_columns
from pyiceberg_planutil.sinks.matching import Part
from pyiceberg_planutil.sinks.outcome import LABEL_UPSERTS, PASS_VERSION
from pyiceberg_planutil.sinks.schemas import source_fields


class StreamUpserts:
    """Checks each part of a merge against the batch's plan."""

    def __init__(self, given: GivenChanges, batch: StreamBatch) -> None:
        self._given, self._batch, self._plan = given, batch, batch.plan
        self._key_names = [given.schema.find_column_name(field_id) or "" for field_id in given.key_ids]

    def check(self, part: Part, is_own: Flags) -> None:
        """`is_own` tells which old rows came from the source."""
        if self._may_delete:
            self._refuse_unlabelled_deletes(part)
        if self._given.version_id is None and self._batch.span.start.is_in_first_load and is_own.any():
            self._refuse_repeat_in_first_load(part, part.old.keys[is_own][0])

    @cached_property
    def _may_delete(self) -> bool:
        tasks = (split.task for task in self._plan.tasks for split in task.splits)
        return any(isinstance(task, ChangeScanTask) and task.change.change_type == DELETE for task in tasks)

    @cached_property
    def _has_deletes(self) -> bool:
        return self._plan.narrow(f"{CHANGE_TYPE.name} = '{DELETE}'").count() > 0

    @cached_property
    def _are_one_for_one(self) -> bool:
        return len(self._given) == self._plan.count()

    @cached_property
    def _source_has_the_key(self) -> bool:
        source, sink = self._plan.request.selected, self._given.schema
        names = set(source.column_names)
        return all(name in names and source.find_type(name) == sink.find_type(name) for name in self._key_names)

    def _refuse_repeat_in_first_load(self, part: Part, key: int) -> None:
        """A first load gives its files in no order of time, so a later batch of it may have a key's older row."""
        if set(self._given.names) <= set(self._plan.schema.names) or self._are_one_for_one:
            raise ValueError(
                f"The key is not unique: the source has several rows with {part.changes.key(key)}, and a first load"
                f" does not tell which came last. {PASS_VERSION}. {LABEL_UPSERTS}. Or delete the extra rows in the"
                f" source, then {START_AFRESH}"
            )

    def _refuse_unlabelled_deletes(self, part: Part) -> None:
        """Such a DELETE would write again the row that the table has, or bring one that it must not have."""
        changes, old = part.changes, part.old
        if (changes.lengths > 1).any() and self._are_one_for_one:
            raise _unlabelled_error(part, int(changes.lengths.argmax()))
        if self._source_has_the_key:
            is_suspect = self._loses_rows(part)
        else:
            is_suspect = np.isin(np.arange(len(changes.lasts)), old.keys)
            is_suspect &= self._are_one_for_one and self._has_deletes
        if not is_suspect.any():
            return
        values = part.value_numbers(is_suspect, self._lasting_columns())
        is_suspect[old.keys[values.given[changes.lasts][old.keys] != values.old]] = False
        if is_suspect.any():
            raise _unlabelled_error(part, int(is_suspect.argmax()))

    def _loses_rows(self, part: Part) -> Flags:
        """Tell for each key whether the source deletes more rows of it than it inserts."""
        key_types = [column.type for column in part.changes.keys]
        lost = np.zeros(len(part.changes.lasts), np.int64)
        for batch in part.share_of("losses", lambda: self._losses(key_types)):
            rows, keys = part.changes.lookup.find(batch.columns[:-1])
            np.add.at(lost, keys, batch[-1].to_numpy()[rows])
        return lost > 0

    def _losses(self, key_types: list[pa.DataType]) -> Iterator[pa.RecordBatch]:
        """Yield the key of each of the source's changes, with 1 for a DELETE and -1 for an INSERT."""
        source = self._plan.request.selected
        plan = self._plan.narrow(selected_fields=[*self._key_names, CHANGE_TYPE.name])
        pick = Picker(plan.schema, source, [source.find_field(name).field_id for name in self._key_names])
        for rows in plan.to_arrow_batch_reader():
            keys = [column.cast(kind) for column, kind in zip(pick(rows), key_types, strict=True)]
            yield numbered_columns([*keys, pc.if_else(pc.equal(rows[CHANGE_TYPE.name], DELETE), 1, -1)])

    def _lasting_columns(self) -> set[str]:
        """Leave out the times that the consumer adds, which differ from call to call."""
        of_source = {field.name for field in source_fields(self._batch)}
        fields = self._given.schema.fields
        return {f.name for f in fields if f.name in of_source or not isinstance(f.field_type, TIMESTAMP_TYPES)}


def _unlabelled_error(part: Part, key: int) -> ValueError:
    return ValueError(
        f"The batch deletes rows, but those that were given lack {CHANGE_TYPE.name} and {CHANGE_ORDINAL.name}, so the"
        f" deleted row with {part.changes.key(key)} would be written as an upsert. Keep both columns. {LABEL_UPSERTS}"
    )
