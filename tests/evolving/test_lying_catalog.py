"""The sinks and compaction as steps of the state machine, under a catalog that lies while another writer works."""

from contextlib import suppress
from itertools import count

import pyarrow as pa
from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from pyiceberg_planutil import FileWriter, PlanUtilError, SourceBatch, append_once, merge_once
from pyiceberg_planutil.compaction import plan_compaction
from testbed.lying import COMMIT_LIES, LOAD_LIES, LyingCatalog
from tests.evolving import test_compacted_table as compacted
from tests.evolving.model import as_arrow, histories
from tests.evolving.test_evolving_table import ID, RANDOM
from tests.support.writing import NO_WAIT, named_files

MOST_CALLS = 20


class WrittenTable(compacted.CompactedTable):
    @initialize(rng=RANDOM, version=st.sampled_from([2, 3, 1]))
    def create(self, rng, version):
        super().create(rng, version)
        self.note_commit()
        self.batches = (SourceBatch("made-up", number) for number in count())
        properties = {
            "commit.retry.num-retries": rng.choice("014"),
            "commit.manifest.min-count-to-merge": rng.choice(["2", "100"]),
        }
        self.table.transaction().set_properties(NO_WAIT | properties).commit_transaction()

    @rule()
    def expire(self):
        """As Java does, also remove the files that only the expired snapshots named."""
        before = named_files(self.table)
        super().expire()
        for path in before - named_files(self.table):
            path.unlink()

    def lying_catalog(self, rng, on_landing):
        turns = iter(rng.choices(["none", "append_and_expire", "any"], [3, 2, 1], k=4))

        def meanwhile():
            turn = next(turns, "none")
            if turn == "append_and_expire":
                self.take(self.append, rng)
                self.expire()
            elif turn == "any":  # but for those that would rename the columns of the rows that are being written
                self.take(rng.choice([step for step in self.steps() if step not in (self.rename, self.readd)]), rng)

        def landed():
            on_landing()
            self.a_running_stream_gives_the_appended_rows_or_an_error()

        loads = rng.choices(["honest", *LOAD_LIES], [6, 1, 4], k=4)
        commits = rng.choices(["honest", *COMMIT_LIES], k=2)
        return LyingCatalog(self.catalog, loads=loads, commits=commits, meanwhile=meanwhile, on_landing=landed)

    def write_once(self, rng, write, inserted, deleted_ids=()):
        """Call a sink until it answers, as a consumer that restarts does, and then once more."""
        batch, landings = next(self.batches), []

        def on_landing():
            landings.append(self.table.refresh().current_snapshot())
            if landings[-1].summary.operation.value == "append":
                self.unstreamed += inserted
            self.follow_commit(inserted, deleted_ids)

        lying = self.lying_catalog(rng, on_landing)
        for _ in range(MOST_CALLS):
            with suppress(PlanUtilError):
                write(lying.table(self.table.name()), batch)
                break
        lying.deliver()
        assert len(landings) == 1
        assert not write(LyingCatalog(self.catalog).table(self.table.name()), batch)

    def append_with_lies(self, rng):
        rows = self.new_rows(rng, 4)
        given = as_arrow(rows, self.schema)
        if rng.random() < 0.3:
            given = FileWriter(LyingCatalog(self.catalog).table(self.table.name())).write(given)
        self.write_once(rng, lambda table, batch: append_once(table, batch, given), rows)

    def merge_with_lies(self, rng):
        old = rng.sample(self.rows, min(len(self.rows), 4))
        updated = [new | {ID: row[ID]} for row, new in zip(old[2:], self.new_rows(rng, 2), strict=False)]
        inserted = updated + self.new_rows(rng, rng.randrange(2))
        kinds = pa.array(["DELETE"] * len(old) + ["INSERT"] * len(inserted), pa.string())
        changes = as_arrow(old + inserted, self.schema).append_column("_change_type", kinds)
        changes = changes.append_column("_change_ordinal", pa.repeat(0, len(kinds)))
        ids = {row[ID] for row in old}
        self.write_once(rng, lambda table, batch: merge_once(table, batch, changes, "id"), inserted, ids)

    def compact_with_lies(self, rng):
        """After an error, run the plan again or give it up."""
        lying = self.lying_catalog(rng, self.follow_commit)
        plan = plan_compaction(lying.table(self.table.name()), **self.compaction_options(rng))
        for _ in range(rng.randint(1, 3)):
            with suppress(PlanUtilError):
                plan.run()
                break
        plan.discard()
        lying.deliver()

    @invariant()
    def after_a_write_with_lies_every_file_that_a_snapshot_names_exists(self):
        """An invariant, so that it follows each of the other rules. It runs before those that read the rows."""
        self.note_commit()
        writers = [self.append_with_lies, self.compact_with_lies]
        if self.table.format_version > 1:
            writers.append(self.merge_with_lies)
        self.take(self.rng.choice(writers), self.rng)
        assert all(path.exists() for path in named_files(self.table.refresh()))


TestWrittenTable = WrittenTable.TestCase
TestWrittenTable.settings = histories(8, steps=4, phases=[Phase.generate])  # seeds do not shrink
