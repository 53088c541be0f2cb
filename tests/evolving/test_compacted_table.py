"""Compaction as a step of the state machine: alone, and with another step between its rewrite and its commit."""

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule
from more_itertools import map_reduce
from pyiceberg.table.sorting import NullOrder
from pyiceberg.transforms import parse_transform

from pyiceberg_planutil import CommitConflictError, plan_scan
from tests.evolving import test_evolving_table as base
from tests.evolving.model import histories, plain_columns, random_filter
from tests.support.compaction import data_files, delete_files, rewritten, rows_in
from tests.support.writing import served


class CompactedTable(base.EvolvingTable):
    repeats_rows = False  # `follow_commit` knows a row by its id

    @initialize(rng=base.RANDOM, version=st.sampled_from([2, 3, 1]))
    def create(self, rng, version):
        super().create(rng, version)

    def steps(self):
        """Give the steps that can be taken now, and whether each may rule a compaction's commit out."""
        steps = dict.fromkeys([self.append, self.rename, self.promote, self.repartition, self.sort], False)
        steps |= {self.readd: False, lambda _: self.expire(): False}
        if self.live:
            steps |= {self.remove_file: True, self.compact: True}
            steps[lambda rng: self.rewrite_files(rng, "overwrite")] = True
        if self.live and self.table.format_version > 1:
            specs = {file.spec_id for file in self.live} | {self.table.spec().spec_id}
            steps |= {self.delete_positions: False, self.delete_keys: len(specs) > 1, self.upsert: False}
        return steps

    def readd(self, rng):
        self.drop(rng, again=True)

    def take(self, step, rng):
        """The stream and the history keep up, as they do between any two rules."""
        step(rng)
        self.a_running_stream_gives_the_appended_rows_or_an_error()
        self.note_commit()

    @rule(rng=base.RANDOM)
    def sort(self, rng):
        with self.table.update_sort_order() as update:
            for name, field in rng.choices(list(plain_columns(self.schema).items()), k=2):
                transform = parse_transform(self.transform_for(rng, field))
                rng.choice([update.asc, update.desc])(name, transform, rng.choice(list(NullOrder)))

    def compaction_options(self, rng):
        return {
            "row_filter": rng.choice(["true", "true", random_filter(rng, self.schema)]),
            "rewrite_all": rng.random() < 0.5,
            "min_input_files": 2,
            "delete_file_threshold": rng.choice([None, 1]),
            "target_file_size": rng.choice([500, 10**6, 10**6]),
            "max_file_group_size": rng.choice([15_000, 10**6]),
        }

    def rewritten_groups(self, rng):
        return rewritten(served(self.writer, on_landing=self.follow_commit), **self.compaction_options(rng))

    def follow_commit(self, inserted=(), deleted_ids=()):
        """Move the model's rows to the new files. One that was deleted meanwhile is there, but not live."""
        known = {file.file_path: file for file in self.live}
        files = [known.get(file.file_path, file) for file in data_files(self.writer)]
        gone = (row for file, rows in self.live.items() if file not in files for row in rows.values())
        unplaced = {row[base.ID]: row for row in [*gone, *inserted]}
        live = {}
        for file in files:
            if file in self.live:
                live[file] = {at: row for at, row in self.live[file].items() if row[base.ID] not in deleted_ids}
            else:
                ids = enumerate(rows_in(file)["id"].to_pylist())
                live[file] = {at: unplaced.pop(number) for at, number in ids if number in unplaced}
        assert not unplaced
        self.live = live
        if self.table.format_version == 3:
            self.follow_vectors()
            self.check_lineage({row[base.ID] for row in inserted})
        self.note_commit()

    def follow_vectors(self):
        vectors = map_reduce(delete_files(self.writer), lambda file: file.referenced_data_file)
        for file, rows in self.live.items():
            own = vectors.get(file.file_path, [])
            assert len(own) <= 1
            self.vectors[file] = own, set(range(file.record_count)) - set(rows)

    def check_lineage(self, written_ids):
        """A row keeps its id through the last commit, and its sequence number unless that wrote it."""
        snapshot = self.table.current_snapshot()
        before, after = self.lineage(snapshot.parent_snapshot_id), self.lineage(snapshot.snapshot_id)
        assert len({row_id for row_id, _ in after.values()}) == len(after)
        for number, (row_id, last_updated) in after.items():
            if number in before:
                assert row_id == before[number][0]
            else:
                assert snapshot.first_row_id <= row_id < self.table.metadata.next_row_id
            assert last_updated == (snapshot.sequence_number if number in written_ids else before[number][1])

    def lineage(self, snapshot_id):
        names = ("id", "_row_id", "_last_updated_sequence_number")
        rows = plan_scan(self.table.scan(selected_fields=names, snapshot_id=snapshot_id)).to_arrow().to_pylist()
        return {row[names[0]]: (row[names[1]], row[names[2]]) for row in rows}

    @rule(rng=base.RANDOM)
    def compact(self, rng):
        plan, results = self.rewritten_groups(rng)
        plan.commit(results)

    @rule(rng=base.RANDOM)
    def compact_in_a_race(self, rng):
        for _ in range(2):
            self.take(rng.choice(list(self.steps())), rng)
        plan, results = self.rewritten_groups(rng)
        change, may_conflict = rng.choice(list(self.steps().items()))
        self.take(change, rng)
        try:
            plan.commit(results)
        except CommitConflictError:
            assert may_conflict

    @rule(rng=base.RANDOM)
    def compact_in_two_races(self, rng):
        """Hypothesis picks rules evenly, and the others are many."""
        for _ in range(2):
            self.take(self.compact_in_a_race, rng)


TestCompactedTable = CompactedTable.TestCase
TestCompactedTable.settings = histories(10, steps=6)
