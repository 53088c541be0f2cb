"""The central promise: whatever is done to a table, its scans, counts, changes and streams match a plain model."""

import pickle
from collections import Counter
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.schema import Schema, prune_columns
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StringType, StructType

from pyiceberg_planutil import MicroBatchPlanner, ReadLimit, UnreadableFileError, plan_changes, plan_scan
from testbed.manifests import STATISTICS
from testbed.tables import FORMATS, Layout, TableWriter, schema_of, sqlite_catalog
from tests.evolving import model
from tests.evolving.model import PROMOTIONS, as_arrow, members, named, plain_columns, random_filter, rebuilt
from tests.support import sql
from tests.support.reading import read_tasks

RANDOM = st.randoms(use_true_random=True)  # of which Hypothesis chooses the seed
ID = 1


def place(first_id):
    return StructType(NestedField(first_id, "city", "string"), NestedField(first_id + 1, "zip", "int"))


SCHEMA = schema_of(
    id="long",
    n="int",
    x="float",
    s="string",
    price="decimal(3, 2)",
    day="date",
    home=place(20),
    work=place(22),
    tags=ListType(24, StringType(), False),
    visits=ListType(25, place(26), False),
    places=MapType(28, StringType(), 29, place(30), False),
)
TRANSFORMS = {"date": ["identity", "month"], "float": ["identity"], "double": ["identity"]}


def primitive(name):
    return IcebergType.model_validate(name)


def sorted_text(rows):
    """In text, NaN equals itself and -0.0 is not 0.0."""
    return sorted(map(repr, rows))


class EvolvingTable(RuleBasedStateMachine):
    repeats_rows = True

    def __init__(self):
        super().__init__()
        self.folder = TemporaryDirectory()
        self.catalog = sqlite_catalog(Path(self.folder.name))
        self.numbers = count()
        self.live = {}  # the live rows of each data file, by position
        self.vectors = {}
        self.history = [(None, [])]  # each kept snapshot's id and live rows
        self.delivered = {}  # the changes of each batch

    def teardown(self):
        self.catalog.close()
        self.folder.cleanup()

    @initialize(rng=RANDOM, version=st.sampled_from([2, 3, 1]))
    def create(self, rng, version):
        self.rng, self.writer = rng, TableWriter.create(self.catalog, SCHEMA, version=version)
        self.table = self.writer.table
        self.map_names()
        self.start_stream()
        self.append(rng)

    @property
    def schema(self):
        return self.table.schema()

    @property
    def rows(self):
        return [row for rows in self.live.values() for row in rows.values()]

    # Rows

    @rule(rng=RANDOM)
    def append(self, rng):
        self.writer.append(*(files := self.written(rng, rows := self.new_rows(rng, 6))))
        self.live |= files
        self.unstreamed += rows

    def new_rows(self, rng, count):
        return [
            model.random_value(rng, self.schema.as_struct(), False) | {ID: next(self.numbers)} for _ in range(count)
        ]

    def written(self, rng, rows):
        """Write rows, among which those with the same id are equal, and give the rows of each file by position."""
        files, by_id = {}, {row[ID]: row for row in rows}
        for part in self.writer.partitioned(as_arrow(rows, self.schema)):
            own = [by_id[number] for number in part["id"].to_pylist()]
            file = self.writer.data_file(part, layout := self.layout(rng))
            file = self.imported(rng, file, own, layout) if rng.random() < 0.3 else file
            files[self.misrecorded(rng, file)] = dict(enumerate(own))
        return files

    @precondition(lambda self: self.live)
    @rule(rng=RANDOM, operation=st.sampled_from(["overwrite", "overwrite", "replace"]))
    def rewrite_files(self, rng, operation):
        """Compact files, or copy them on write: with rows dropped, repeated, shuffled and added."""
        old = rng.sample(list(self.live), min(len(self.live), 3))
        rows = [row for file in old for row in self.live.pop(file).values()]
        if operation == "overwrite":
            rows = rng.choice(
                [rows[1:], (rng.choices if self.repeats_rows else rng.sample)(rows, k=len(rows))]
            ) + self.new_rows(rng, rng.randrange(3))
        self.writer.commit(operation, list(files := self.written(rng, rows)), old)
        self.live |= files

    @precondition(lambda self: self.live and self.table.format_version > 1)
    @rule(rng=RANDOM)
    def upsert(self, rng):
        """As Flink does: delete keys, add rows, and delete one of those by position, all in one commit."""
        old = rng.sample(self.rows, min(len(self.rows), 2))
        updated = [new | {ID: row[ID]} for row, new in zip(old[1:], self.new_rows(rng, 1), strict=False)]
        files = self.written(rng, list({row[ID]: row for row in old + updated + self.new_rows(rng, 2)}.values()))
        keys, file = {-1, *(row[ID] for row in old)}, rng.choice(list(files))
        if self.table.format_version == 2:
            own = [self.writer.position_deletes({file: [0]})]
        else:
            self.vectors[file] = (own := self.writer.deletion_vectors({file: [0]})), {0}
        self.writer.commit("overwrite", [*files, *own, self.writer.equality_deletes({"id": sorted(keys)})])
        del files[file][0]
        self.live = {f: {at: r for at, r in rows.items() if r[ID] not in keys} for f, rows in self.live.items()} | files

    def layout(self, rng):
        return Layout(rng.choice(["parquet", *FORMATS]), rng.randint(1, 6))

    def imported(self, rng, file, rows, layout):
        """Write the rows again with no field ids, under the mapped names, and perhaps with no partition columns."""
        identities = {field.source_id for field in self.table.spec().fields if str(field.transform) == "identity"}
        kept = [field for field in self.schema.fields if field.field_id not in identities or rng.random() < 0.5]
        schema = rebuilt(Schema(*kept), name=lambda field: f"c{field.field_id}")
        content, facts = replace(layout, field_ids=False).encode(as_arrow(rows, schema), schema)
        return replace(
            file, file_path=self.writer.put(content, layout.format), file_size_in_bytes=len(content), **facts
        )

    def misrecorded(self, rng, file):
        anywhere = [rng.randrange(file.file_size_in_bytes + 9) for _ in range(rng.randrange(5))]
        offsets = rng.choice([file.split_offsets, file.split_offsets, None, anywhere, sorted(anywhere)])
        return replace(file, split_offsets=offsets, **dict.fromkeys(rng.sample(STATISTICS, rng.randrange(3))))

    @precondition(lambda self: self.live and self.table.format_version > 1)
    @rule(rng=RANDOM)
    def delete_positions(self, rng):
        file = rng.choice(list(self.live))
        positions = set(rng.choices(range(file.record_count), k=2))
        if self.table.format_version == 2:
            self.writer.delete(self.writer.position_deletes({file: positions}, self.layout(rng)))
        else:
            older, known = self.vectors.get(file, ([], set()))
            self.vectors[file] = self.writer.deletion_vectors({file: positions | known}), positions | known
            self.writer.commit("delete", self.vectors[file][0], older)
        self.live[file] = {at: row for at, row in self.live[file].items() if at not in positions}

    @precondition(lambda self: self.live and self.table.format_version > 1)
    @rule(rng=RANDOM)
    def delete_keys(self, rng):
        columns = list(plain_columns(self.schema).values())
        key_ids = {field.field_id for field in rng.sample(columns, min(len(columns), rng.randint(1, 2)))}
        schema, like = prune_columns(self.schema, key_ids), rng.choice([None, *self.live])
        known = self.rows
        keys = [model.random_value(rng, schema.as_struct(), False), *rng.sample(known, min(len(known), 1))]

        def key_of(rows):
            return [repr(row) for row in as_arrow(rows, schema).flatten().to_pylist()]

        layout = self.layout(rng)
        self.writer.delete(
            self.writer.equality_deletes(
                as_arrow(keys, self.schema).select([f.name for f in schema.fields]),
                layout,
                like=like,
                equality_ids=sorted(key_ids),
            )
        )
        for file, rows in self.live.items():
            spec = like and self.table.specs()[like.spec_id]
            if (
                not like
                or spec.is_unpartitioned()
                or repr((like.spec_id, like.partition)) == repr((file.spec_id, file.partition))
            ):
                self.live[file] = {at: row for at, row in rows.items() if key_of([row])[0] not in key_of(keys)}

    @precondition(lambda self: self.live)
    @rule(rng=RANDOM)
    def remove_file(self, rng):
        self.writer.delete(file := rng.choice(list(self.live)))
        del self.live[file]

    # Metadata

    def member(self, rng):
        return rng.choice([pair for pair in members(self.schema.as_struct()) if pair[1].field_id != ID])

    def siblings(self, path):
        found = members(self.schema.as_struct())
        return [other for other, field in found if other[:-1] == path[:-1] and other != path and field.field_id != ID]

    def map_names(self):
        """Imported files name a column by its id, which stays true whatever is renamed."""
        mapping = rebuilt(self.schema, name=lambda field: f"c{field.field_id}").name_mapping.model_dump_json()
        self.table.transaction().set_properties({"schema.name-mapping.default": mapping}).commit_transaction()

    def alter(self, change, *arguments):
        getattr(self.table.update_schema(), change)(*arguments).commit()
        self.map_names()

    @rule(rng=RANDOM)
    def rename(self, rng):
        self.alter("rename_column", self.member(rng)[0], f"name{next(self.numbers)}")
        self.append(rng)

    @rule(rng=RANDOM)
    def swap_names(self, rng):
        path, _ = self.member(rng)
        for other in rng.sample(siblings := self.siblings(path), min(len(siblings), 1)):
            for old, new in (path, "spare"), (other, path[-1]), ((*path[:-1], "spare"), other[-1]):
                self.alter("rename_column", old, new)
        self.append(rng)

    @rule(rng=RANDOM)
    def reorder(self, rng):
        self.alter("move_first", self.member(rng)[0])

    @rule(rng=RANDOM, again=st.booleans())
    def drop(self, rng, again):
        path, field = self.member(rng)
        layouts = [*self.table.specs().values(), *self.table.sort_orders().values()]
        sources = {used.source_id for layout in layouts for used in layout.fields}
        if self.siblings(path) and sources.isdisjoint(Schema(field).field_ids):
            self.alter("delete_column", path)
            if again:
                self.alter("add_column", path, field.field_type)

    @rule(rng=RANDOM)
    def promote(self, rng):
        narrow = [pair for pair in members(self.schema.as_struct()) if str(pair[1].field_type) in PROMOTIONS]
        for path, field in rng.sample(narrow, min(len(narrow), 2)):
            self.alter("update_column", path, primitive(PROMOTIONS[str(field.field_type)]))
        self.append(rng)

    @rule(rng=RANDOM)
    def repartition(self, rng):
        for field in self.table.spec().fields:
            if str(field.transform) != "void":
                self.table.update_spec().remove_field(field.name).commit()
        name, field = rng.choice(list(plain_columns(self.schema).items()))
        self.table.update_spec().add_field(name, self.transform_for(rng, field), f"p{next(self.numbers)}").commit()
        self.append(rng)

    def transform_for(self, rng, field):
        return rng.choice(TRANSFORMS.get(str(field.field_type), ["identity", "bucket[2]", "truncate[2]"]))

    @rule()
    def expire(self):
        self.follow_changes()
        del self.history[:-1]
        old = [snapshot.snapshot_id for snapshot in self.table.snapshots() if snapshot != self.table.current_snapshot()]
        self.table.maintenance.expire_snapshots().by_ids(old).commit()

    # What must hold

    @invariant()
    def scans_and_counts_give_the_live_matching_rows(self):
        rng, rows = self.rng, self.rows
        for row_filter in AlwaysTrue(), random_filter(rng, self.schema), random_filter(rng, self.schema):
            names = ["id", *(field.name for field in self.schema.fields if rng.random() < 0.6)]
            selected = self.schema.select(*names).as_struct()
            expected = [named(rows[at], selected) for at in sql.matching(as_arrow(rows, self.schema), row_filter)]
            plan = plan_scan(
                self.table.scan(row_filter, tuple(names)),
                split_size=rng.choice([900, 5000, 10**6]),
                open_file_cost=rng.choice([0, 100]),
                weigh=rng.choice(["file", "projected"]),
                parallelism=rng.choice([None, 3]),
            )
            found = read_tasks(*pickle.loads(pickle.dumps((plan.reader, list(plan.tasks)))))
            assert sorted_text(found) == sorted_text(expected), row_filter
            assert plan.count() == len(expected), row_filter

    def differences(self, before, after, schema, row_filter, names):
        """The law: a commit deletes and inserts just what tells its parent's rows from its own."""
        whole, selected = schema.as_struct(), schema.select(*names).as_struct()
        for change_type, rows, others in ("DELETE", before, after), ("INSERT", after, before):
            spare = Counter(repr(named(row, whole)) for row in others)
            for at in sql.matching(as_arrow(rows, schema), row_filter):
                spare[text := repr(named(rows[at], whole))] -= 1
                if spare[text] < 0:
                    yield named(rows[at], selected) | {"_change_type": change_type}

    def note_commit(self):
        if (head := self.table.current_snapshot().snapshot_id) != self.history[-1][0]:
            self.history.append((head, self.rows))

    @invariant()
    def changes_are_the_differences_between_snapshots(self):
        self.note_commit()
        rng = self.rng
        start = rng.randrange(max(len(self.history) - 4, 0), len(self.history))
        row_filter = rng.choice([AlwaysTrue(), random_filter(rng, self.schema)])
        names = [field.name for field in self.schema.fields if field.field_id == ID or rng.random() < 0.6]
        commits = [
            (snapshot_id, self.differences(before, after, self.schema, row_filter, names))
            for (_, before), (snapshot_id, after) in pairwise(self.history[start:])
            if self.table.snapshot_by_id(snapshot_id).summary.operation.value != "replace"
        ]
        expected = [
            row | {"_change_ordinal": ordinal, "_commit_snapshot_id": snapshot_id}
            for ordinal, (snapshot_id, rows) in enumerate(commits)
            for row in rows
        ]
        plan = plan_changes(
            self.table,
            from_snapshot_id_exclusive=self.history[start][0],
            row_filter=row_filter,
            selected_fields=names,
            split_size=rng.choice([900, 10**6]),
            open_file_cost=0,
            weigh=rng.choice(["file", "projected"]),
        )
        found = read_tasks(*pickle.loads(pickle.dumps((plan.reader, list(plan.tasks)))))
        assert sorted_text(found) == sorted_text(expected), row_filter
        if rng.random() < 0.3:
            self.follow_changes()

    def follow_changes(self):
        """Restart a stream of changes, perhaps after a crash, and check the copy of the ids that it has kept."""
        for crashes in self.rng.choice([[False], [True, False]]):
            stream = MicroBatchPlanner(self.table, changes=True, selected_fields=["id"])
            limit = ReadLimit(max_files=self.rng.randint(1, 9))
            for batch in stream.batches(limit, checkpoint=Path(self.folder.name, "changes")):
                rows = sorted(tuple(row.values()) for row in batch.plan.to_arrow().to_pylist())
                assert self.delivered.setdefault((batch.stream_id, batch.batch_id), rows) == rows
                if crashes:
                    break
                batch.commit()
        changes = [row for rows in self.delivered.values() for row in rows]
        inserted, deleted = (Counter(row[0] for row in changes if row[1] == kind) for kind in ("INSERT", "DELETE"))
        assert inserted == deleted + Counter(row[ID] for row in self.rows)

    def start_stream(self):
        self.stream_schema, self.unstreamed = self.schema, []
        self.stream_filter = self.rng.choice([AlwaysTrue(), random_filter(self.rng, self.schema)])
        self.stream = MicroBatchPlanner(
            self.table, row_filter=self.stream_filter, start="latest", skip_deletes=True, skip_overwrites=True
        )
        self.checkpoint = Path(self.folder.name, f"checkpoint{next(self.numbers)}")

    def drain_stream(self):
        for batch in self.stream.batches(ReadLimit(max_files=2), checkpoint=self.checkpoint):
            yield from batch.plan.to_arrow().to_pylist()
            batch.commit()

    @invariant()
    def a_running_stream_gives_the_appended_rows_or_an_error(self):
        kind = self.stream_schema.as_struct()
        widest = rebuilt(self.stream_schema, primitive=lambda old: primitive(PROMOTIONS.get(str(old), str(old))))
        rows = [self.unstreamed[at] for at in sql.matching(as_arrow(self.unstreamed, widest), self.stream_filter)]
        self.unstreamed = []
        if all(model.fits(row, kind) for row in rows):
            assert sorted_text(self.drain_stream()) == sorted_text(named(row, kind) for row in rows), self.stream_filter
        else:
            with pytest.raises(UnreadableFileError, match="does not fit"):
                list(self.drain_stream())
            self.start_stream()


TestEvolvingTable = EvolvingTable.TestCase
TestEvolvingTable.settings = model.histories(25, steps=10)
