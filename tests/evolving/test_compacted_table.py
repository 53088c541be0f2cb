"""Compaction as a step of the state machine: alone, and with another step between its rewrite and its commit."""

from operator import itemgetter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule
from more_itertools import map_reduce

from pyiceberg_planutil import CommitConflictError
from tests.evolving import test_evolving_table as base
from tests.evolving.model import random_filter
from tests.support.compaction import data_files, rewritten, rows_in


class CompactedTable(base.EvolvingTable):
    repeats_rows = False  # `commit` knows a row by its id

    @initialize(rng=base.RANDOM, version=st.sampled_from([2, 2, 1]))
    def create(self, rng, version):
        super().create(rng, version)

    def steps(self):
        """Give the steps that can be taken now, and whether each may rule a compaction's commit out."""
        steps = dict.fromkeys([self.append, self.rename, self.promote, self.repartition], False)
        steps |= {lambda rng: self.drop(rng, again=True): False, lambda _: self.expire(): False}
        if self.live:
            steps |= {self.remove_file: True, self.compact: True}
            steps[lambda rng: self.rewrite_files(rng, "overwrite")] = True
        if self.live and self.table.format_version > 1:
            specs = {file.spec_id for file in self.live} | {self.table.spec().spec_id}
            steps |= {self.delete_positions: True, self.delete_keys: len(specs) > 1, self.upsert: False}
        return steps

    def take(self, step, rng):
        """The stream and the history keep up, as they do between any two rules."""
        step(rng)
        self.a_running_stream_gives_the_appended_rows_or_an_error()
        self.note_commit()

    def rewritten_groups(self, rng):
        return rewritten(
            self.table,
            row_filter=rng.choice(["true", "true", random_filter(rng, self.schema)]),
            rewrite_all=rng.random() < 0.5,
            min_input_files=2,
            delete_file_threshold=rng.choice([None, 1]),
            target_file_size=rng.choice([500, 10**6, 10**6]),
            max_file_group_size=rng.choice([15_000, 10**6]),
        )

    def commit(self, plan, results):
        """Move the model's rows to the new files. One that was deleted meanwhile is there, but not live."""
        plan.commit(results)
        known = {file.file_path: file for file in self.live}
        files = [known.get(file.file_path, file) for file in data_files(self.writer)]
        gone = (row for file, rows in self.live.items() if file not in files for row in rows.values())
        moved = map_reduce(gone, itemgetter(base.ID))
        for file in files:
            if file not in self.live:
                ids = enumerate(rows_in(file)["id"].to_pylist())
                self.live[file] = {at: moved[number].pop() for at, number in ids if moved.get(number)}
        self.live = {file: self.live[file] for file in files}
        assert not any(moved.values())
        self.note_commit()

    @rule(rng=base.RANDOM)
    def compact(self, rng):
        self.commit(*self.rewritten_groups(rng))

    @rule(rng=base.RANDOM)
    def compact_in_a_race(self, rng):
        for _ in range(2):
            self.take(rng.choice(list(self.steps())), rng)
        plan, results = self.rewritten_groups(rng)
        change, may_conflict = rng.choice(list(self.steps().items()))
        self.take(change, rng)
        location = self.table.metadata_location
        try:
            self.commit(plan, results)
        except CommitConflictError:
            assert may_conflict
            assert self.table.refresh().metadata_location == location

    @rule(rng=base.RANDOM)
    def compact_in_two_races(self, rng):
        """Hypothesis picks rules evenly, and the others are many."""
        for _ in range(2):
            self.take(self.compact_in_a_race, rng)


TestCompactedTable = CompactedTable.TestCase
TestCompactedTable.settings = settings(max_examples=10, stateful_step_count=6)
