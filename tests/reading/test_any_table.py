"""The central promise: for any table, filter and split settings, the tasks hold the filtered table's rows, once."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg import expressions as e
from pyiceberg.expressions.visitors import bind
from pyiceberg.io.pyarrow import expression_to_pyarrow, schema_to_pyarrow

from pyiceberg_planutil import plan_scan
from testbed.manifests import STATISTICS
from testbed.tables import FORMATS, Layout, TableWriter, schema_of, sqlite_catalog
from tests.reading.support import read_tasks

SCHEMA = schema_of(id="long", n="int", x="double", s="string")
LITERALS = {
    "id": st.integers(0, 40),
    "n": st.integers(-3, 3),
    "x": st.sampled_from([-1.5, -0.0, 0.0, 2.0, float("inf")]),
    "s": st.sampled_from(["", "a", "ab", "abc", "b", "é"]),
}
CELLS = st.fixed_dictionaries(
    {
        "n": st.none() | LITERALS["n"],
        "x": st.none() | st.just(float("nan")) | LITERALS["x"],
        "s": st.none() | LITERALS["s"],
    }
)
LAYOUTS = st.builds(Layout, st.sampled_from(FORMATS), st.integers(1, 6))
FIELDS = [
    ("n", "identity"),
    ("s", "identity"),
    ("x", "identity"),
    ("n", "truncate[2]"),
    ("s", "truncate[1]"),
    ("id", "bucket[2]"),
]
SETTINGS = st.fixed_dictionaries(
    {
        "split_size": st.integers(150, 3000),
        "lookback": st.integers(1, 4),
        "open_file_cost": st.sampled_from([0, 100, 5000]),
        "weigh": st.sampled_from(["file", "projected"]),
    }
)


def predicates(name):
    comparisons = [e.EqualTo, e.NotEqualTo, e.LessThan, e.LessThanOrEqual, e.GreaterThan, e.GreaterThanOrEqual]
    comparisons += [e.StartsWith, e.NotStartsWith] * (name == "s")
    checks = [e.IsNull, e.NotNull] + [e.IsNaN, e.NotNaN] * (name == "x")
    values = st.sets(LITERALS[name], min_size=2, max_size=3)
    return st.one_of(
        st.builds(lambda test, value: test(name, value), st.sampled_from(comparisons), LITERALS[name]),
        st.builds(lambda test, value: test(name, value), st.sampled_from([e.In, e.NotIn]), values),
        st.sampled_from([test(name) for test in checks]),
    )


FILTERS = st.recursive(
    st.one_of(*map(predicates, LITERALS)),
    lambda inner: st.one_of(
        inner.map(e.Not),
        st.tuples(inner, inner).map(lambda p: e.And(*p)),
        st.tuples(inner, inner).map(lambda p: e.Or(*p)),
    ),
    max_leaves=4,
)


def as_arrow(rows):
    return pa.Table.from_pylist(rows, schema_to_pyarrow(SCHEMA))


class Model:
    """Changes a real table at random, and keeps the live rows of each data file by position."""

    def __init__(self, draw, catalog):
        self.draw = draw
        self.writer = TableWriter.create(catalog, SCHEMA, version=draw(st.sampled_from([2, 3, 1])))
        self.live, self.vectors, self.next_id = {}, {}, 0

    def rows(self):
        return [row for rows in self.live.values() for row in rows.values()]

    def append(self):
        cells = self.draw(st.lists(CELLS, min_size=4, max_size=16))
        rows = [{"id": self.next_id + number, **row} for number, row in enumerate(cells)]
        self.next_id += len(rows)
        files = {}
        for part in self.writer.partitioned(as_arrow(rows)):
            files[self.misrecord(self.writer.data_file(part, self.draw(LAYOUTS)))] = dict(enumerate(part.to_pylist()))
        self.writer.append(*files)
        self.live |= files

    def misrecord(self, file):
        anywhere = st.lists(st.integers(0, file.file_size_in_bytes + 9), max_size=5)
        offsets = self.draw(st.just(file.split_offsets) | st.none() | anywhere | anywhere.map(sorted))
        forgotten = self.draw(st.sets(st.sampled_from(STATISTICS), max_size=2))
        return replace(file, split_offsets=offsets, **dict.fromkeys(forgotten))

    def repartition(self):
        table = self.writer.table
        for field in table.spec().fields:
            if str(field.transform) != "void":
                table.update_spec().remove_field(field.name).commit()
        if field := self.draw(st.sampled_from([*FIELDS, None])):
            table.update_spec().add_field(*field, f"p{len(table.specs())}").commit()

    def delete_positions(self):
        file = self.draw(st.sampled_from(list(self.live)))
        positions = self.draw(st.sets(st.integers(0, file.record_count - 1), min_size=1, max_size=3))
        if self.writer.table.format_version == 2:
            self.writer.delete(self.writer.position_deletes({file: positions}, self.draw(LAYOUTS)))
        else:
            older, known = self.vectors.get(file, ([], set()))
            self.vectors[file] = self.writer.deletion_vectors({file: positions | known}), positions | known
            self.writer.commit("delete", self.vectors[file][0], older)
        self.live[file] = {at: row for at, row in self.live[file].items() if at not in positions}

    def delete_keys(self):
        names = self.draw(st.sampled_from([["id"], ["n"], ["s"], ["s", "n"]]))
        keys = self.draw(st.lists(st.tuples(*(st.none() | LITERALS[name] for name in names)), min_size=1, max_size=3))
        like = self.draw(st.none() | st.sampled_from(list(self.live)))
        columns = dict(zip(names, zip(*keys, strict=True), strict=True))
        self.writer.delete(self.writer.equality_deletes(columns, self.draw(LAYOUTS), like=like))
        for file, rows in self.live.items():
            if like is None or self.reaches(like, file):
                self.live[file] = {at: row for at, row in rows.items() if tuple(map(row.get, names)) not in keys}

    @staticmethod
    def reaches(delete, file):
        return not delete.partition or (delete.spec_id, repr(delete.partition)) == (file.spec_id, repr(file.partition))


@settings(max_examples=40)
@given(st.data())
def test_tasks_hold_the_filtered_rows_once(data):
    with tempfile.TemporaryDirectory() as folder, sqlite_catalog(Path(folder)) as catalog:
        model = Model(data.draw, catalog)
        if data.draw(st.booleans()):
            model.repartition()
        model.append()
        deletes = ["delete_positions", "delete_keys"] * (model.writer.table.format_version > 1)
        for step in data.draw(st.lists(st.sampled_from([*deletes, "append", "repartition"]), min_size=2, max_size=6)):
            getattr(model, step)()

        for row_filter in [e.AlwaysTrue(), *data.draw(st.lists(FILTERS, min_size=3, max_size=3))]:
            selected = ["id", *sorted(data.draw(st.sets(st.sampled_from("nxs"))), key="nxs".index)]
            matching = as_arrow(model.rows()).filter(expression_to_pyarrow(bind(SCHEMA, row_filter, True)))
            scan = model.writer.table.scan(row_filter=row_filter, selected_fields=tuple(selected))
            plan = plan_scan(scan, **data.draw(SETTINGS))
            found = read_tasks(plan.reader, plan.tasks)
            assert sorted(map(repr, found)) == sorted(map(repr, matching.select(selected).to_pylist()))
            assert plan.count() == len(found)
