"""The training example mixes a table that is sorted by label, and resumes exactly."""

from runpy import run_path

import numpy as np
import pytest

from pyiceberg_planutil import plan_scan
from testbed.tables import schema_of
from tests.support.manual import ROOT

mixed_batches = run_path(str(ROOT / "examples/mixed_batches.py"))["mixed_batches"]

LABELS, ROWS_OF_A_LABEL = 8, 2001


@pytest.fixture
def table(create):
    """A file of one row group for each label."""
    writer = create(schema_of(id="long", label="int"))
    ids = np.arange(LABELS * ROWS_OF_A_LABEL).reshape(LABELS, -1)
    writer.append(*({"id": of_label, "label": [label] * len(of_label)} for label, of_label in enumerate(ids)))
    return writer.table


def ids(batches):
    return [batch["id"].to_pylist() for batch in batches]


def unevenness(batches_of_labels):
    """Give the mean share of a batch that would have to change label for all labels to be equally common in it."""
    shares = [np.bincount(labels, minlength=LABELS) / len(labels) for labels in batches_of_labels]
    return np.abs(np.array(shares) - 1 / LABELS).sum(axis=1).mean() / 2


@pytest.mark.parametrize(("worker", "workers"), [(0, 1), (2, 3)])
def test_batches_are_as_mixed_as_in_a_true_shuffle(table, worker, workers):
    plan = plan_scan(table.scan())
    labels = [batch["label"].to_numpy() for batch in mixed_batches(plan, 64, epoch=1, worker=worker, workers=workers)]
    shuffled = np.random.default_rng(0).permutation(plan.to_arrow()["label"].to_numpy())
    assert unevenness(labels) < 1.1 * unevenness(shuffled[: 250 * 64].reshape(-1, 64))


def test_workers_get_equally_many_full_batches_and_no_row_twice(table):
    plan = plan_scan(table.scan("id != 7"))
    by_worker = [ids(mixed_batches(plan, 50, epoch=0, worker=worker, workers=3)) for worker in range(3)]
    assert np.shape(by_worker) == (3, 106, 50)
    assert len(np.unique(by_worker)) == np.size(by_worker)
    assert ids(mixed_batches(plan, 50, epoch=1, worker=0, workers=3))[0] != by_worker[0][0]


def test_a_resume_gives_the_batches_that_were_left(table):
    plan = plan_scan(table.scan("id != 7"))
    whole = ids(mixed_batches(plan, 50, epoch=3, worker=1, workers=2))
    for done in 1, 64, 65, 130, len(whole):
        assert ids(mixed_batches(plan, 50, epoch=3, worker=1, workers=2, done=done)) == whole[done:]
