"""A keyed copy equals its source, or an error was raised whose advice makes them equal.

The source repeats keys and removes the repeats. The operator loses the checkpoint, rebuilds and restores the copy, and
merges batches out of order. The catalog lies. The oracle is a list of rows.
"""

import re
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from pyiceberg.table.update import RemoveSnapshotsUpdate

import pyiceberg_planutil as planutil
from pyiceberg_planutil import MicroBatchPlanner, PlanUtilError, ReadLimit, merge_once
from pyiceberg_planutil.compaction import plan_compaction
from pyiceberg_planutil.sinks import parts
from testbed.lying import COMMIT_LIES, LOAD_LIES, LyingCatalog
from testbed.tables import TableWriter, schema_of, sqlite_catalog
from tests.evolving.model import histories
from tests.support.writing import NO_WAIT, read

SCHEMA = schema_of(id="long", v="long")
KEYS = range(4)
MOST_ERRORS = 6


class KeyedCopy(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = TemporaryDirectory()
        self.catalog = sqlite_catalog(Path(self.folder.name))
        self.numbers = count()
        self.files = {}  # the live rows of each of the source's files, by position
        self.start = "snapshot"
        self.backups = []  # of the folder
        self.merges_in_reverse = False

    def teardown(self):
        patch.stopall()
        self.catalog.close()
        self.folder.cleanup()

    @initialize(rng=st.randoms(use_true_random=True), in_table=st.booleans(), version=st.sampled_from([2, 3]))
    def create(self, rng, in_table, version):
        self.rng, self.in_table, self.version = rng, in_table, version
        patch.object(parts, "PART_BYTES", rng.choice([100, parts.PART_BYTES])).start()
        self.source = TableWriter.create(self.catalog, SCHEMA)
        self.create_copy()
        self.name = self.new_name()
        for key in KEYS[:2]:
            self.append([key])

    def create_copy(self):
        TableWriter.create(self.catalog, SCHEMA, name="copy", version=self.version, properties=NO_WAIT)
        self.versions = []  # of the copy: its metadata file and its snapshot

    def new_name(self):
        return f"checkpoint{next(self.numbers)}"

    @property
    def copy(self):
        return LyingCatalog(self.catalog).table("db.copy")

    @property
    def place(self):
        return Path(self.folder.name, self.name)

    @property
    def rows(self):
        return [row for rows in self.files.values() for row in rows.values()]

    # The source

    def written(self, rows):
        file = self.source.data_file({"id": [key for key, _ in rows], "v": [value for _, value in rows]})
        self.files[file] = dict(enumerate(rows))
        return file

    def append(self, keys):
        self.source.append(self.written([(key, self.rng.randrange(3)) for key in keys]))

    def delete_one(self, key):
        """Delete any one of a key's rows, by its position or by copying its file."""
        places = [(file, at) for file, rows in self.files.items() for at, row in rows.items() if row[0] == key]
        file, position = self.rng.choice(places)
        del self.files[file][position]
        if self.rng.random() < 0.5:
            self.source.delete(self.source.position_deletes({file: [position]}))
        else:
            rest = list(self.files.pop(file).values())
            self.source.commit("overwrite", [self.written(rest)] if rest else [], [file])

    def remove_repeats(self):
        for key in KEYS:
            for _ in range(sum(row[0] == key for row in self.rows) - 1):
                self.delete_one(key)

    @rule(removes_repeats=st.booleans())
    def append_any_keys(self, removes_repeats):
        for _ in range(self.rng.randint(1, 2)):
            self.append(self.rng.choices(KEYS, k=self.rng.randint(1, 2)))
        if removes_repeats:
            self.remove_repeats()

    @precondition(lambda self: self.rows)
    @rule()
    def delete(self):
        self.delete_one(self.rng.choice(self.rows)[0])

    def perhaps_change(self):
        if self.rng.random() < 0.7:
            self.append_any_keys(removes_repeats=True)

    # The operator

    @rule()
    def lose_the_checkpoint(self):
        if self.in_table:
            self.name = self.new_name()
        shutil.rmtree(self.place, ignore_errors=True)
        self.start, self.backups = "snapshot", []
        self.perhaps_change()

    @precondition(lambda self: self.backups and not self.in_table)
    @rule()
    def restore_the_checkpoint(self):
        shutil.rmtree(self.place)
        shutil.copytree(self.rng.choice(self.backups), self.place)
        self.perhaps_change()

    @precondition(lambda self: not self.in_table)
    @rule()
    def move_the_checkpoint_to_the_copy(self):
        self.in_table, self.name, self.start = True, self.new_name(), "snapshot"
        self.perhaps_change()

    @rule()
    def rebuild_the_copy(self):
        self.catalog.drop_table("db.copy")
        self.create_copy()
        self.start = "snapshot"
        self.perhaps_change()

    @precondition(lambda self: self.versions)
    @rule(by_rollback=st.booleans())
    def restore_the_copy(self, by_rollback):
        del self.versions[self.rng.randrange(len(self.versions)) + 1 :]
        location, snapshot_id = self.versions[-1]
        if by_rollback and self.copy.snapshot_by_id(snapshot_id):
            self.copy.manage_snapshots().set_current_snapshot(snapshot_id=snapshot_id).commit()
        else:
            self.catalog.drop_table("db.copy")
            self.catalog.register_table("db.copy", location)
        if self.rng.random() < 0.3:
            self.expire_the_copys_snapshots()
        if self.in_table and self.start != "snapshot":  # The checkpoint may be new again, and is checked at a batch.
            self.append_any_keys(removes_repeats=True)
        self.perhaps_change()

    @rule()
    def merge_out_of_order(self):
        self.merges_in_reverse = True
        self.append_any_keys(removes_repeats=True)

    @rule()
    def compact_and_expire_the_copy(self):
        plan_compaction(self.copy, rewrite_all=True).run()
        self.expire_the_copys_snapshots()
        self.perhaps_change()

    def expire_the_copys_snapshots(self):
        copy = self.catalog.load_table("db.copy")
        old = [snapshot.snapshot_id for snapshot in copy.snapshots() if snapshot != copy.current_snapshot()]
        self.catalog.commit_table(copy, (), (RemoveSnapshotsUpdate(snapshot_ids=old),))

    # The consumer

    def sync(self, limit, lies):
        copy = LyingCatalog(self.catalog, **lies).table("db.copy")
        checkpoint = planutil.TableCheckpoint(copy, self.name) if self.in_table else self.place
        source = LyingCatalog(self.catalog).table(self.source.table.name())
        with MicroBatchPlanner(source, changes=True, start=self.start) as planner:
            batches = planner.batches(limit, checkpoint=checkpoint)
            if self.merges_in_reverse:
                self.merges_in_reverse, batches = False, list(batches)
                for batch in reversed(batches):
                    merge_once(copy, batch, batch.plan, "id")
            for batch in batches:
                merge_once(copy, batch, batch.plan, "id")
                batch.commit()

    def follow_advice(self, message):
        """Do what an error says, and nothing else."""
        if "delete the extra rows in the source" in message:
            self.remove_repeats()
        if start := re.search("start='(.*)'", message):
            self.name, self.start, self.backups = self.new_name(), start[1], []
            self.append_any_keys(removes_repeats=True)  # A checkpoint and its sink first meet at a batch.
        elif "a new checkpoint with the default start" in message:
            self.name, self.start, self.backups = self.new_name(), "snapshot", []
            if "empty the table" in message:
                copy = TableWriter(self.catalog.load_table("db.copy"))
                copy.commit("delete", [], copy.live_files() if copy.table.current_snapshot() else [])
        else:
            assert re.search(r"run the stream again|Call batches\(\) again|safe to try again", message), message

    @invariant()
    def the_copy_equals_the_source_once_the_advice_is_followed(self):
        rng, errors = self.rng, []
        limit = ReadLimit(rng.choice([None, None, 1, 2]))
        lies = {
            "loads": rng.choices(["honest", *LOAD_LIES], [8, 0, 4], k=4),
            "commits": rng.choices(["honest", *COMMIT_LIES], [10, 1, 1, 1, 1, 1], k=2),
        }
        for _ in range(MOST_ERRORS):
            try:
                self.sync(limit, lies)
                break
            except (PlanUtilError, ValueError) as error:
                errors.append(str(error))
                self.follow_advice(str(error))
                limit, lies = ReadLimit(), {}
        else:
            raise AssertionError(errors)
        copy = self.copy
        assert read(copy) == sorted(self.rows), errors

        if copy.current_snapshot():
            self.versions.append((copy.metadata_location, copy.metadata.current_snapshot_id))
        with suppress(FileNotFoundError):
            self.backups.append(shutil.copytree(self.place, Path(self.folder.name, f"backup{next(self.numbers)}")))


TestKeyedCopy = KeyedCopy.TestCase
TestKeyedCopy.settings = histories(20, steps=8, phases=[Phase.generate])
