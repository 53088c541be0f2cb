import random
from itertools import chain, count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyiceberg.utils.bin_packing import PackingIterator as TheirPackingIterator

from pyiceberg_planutil import PackingIterator

weights = st.lists(st.integers(0, 15), max_size=60)
lookbacks = st.integers(1, 6)


def packed(weights, target, lookback, largest_first, packer=PackingIterator):
    """Pack the positions of the weights, so that equal weights stay apart."""
    return list(packer(range(len(weights)), target, lookback, weights.__getitem__, largest_first))


def by_the_rule(weights, target, lookback, largest_first):
    open_bins, totals, done = [], [], []
    for item, weight in enumerate(weights):
        index = next((at for at, total in enumerate(totals) if total + weight <= target), len(totals))
        if index == len(totals):
            open_bins.append([])
            totals.append(0)
        open_bins[index].append(item)
        totals[index] += weight
        if len(open_bins) > lookback:
            leaving = totals.index(max(totals)) if largest_first else 0
            done.append(open_bins.pop(leaving))
            totals.pop(leaving)
    return done + open_bins


@given(weights, lookbacks, st.booleans())
def test_every_item_is_packed_once_and_only_a_lone_item_exceeds_the_target(weights, lookback, largest_first):
    bins = packed(weights, 10, lookback, largest_first)
    assert sorted(chain(*bins)) == list(range(len(weights)))
    assert all(len(items) == 1 or sum(weights[item] for item in items) <= 10 for items in bins)


@given(weights, lookbacks, st.booleans())
def test_bins_follow_javas_order_and_equal_pyicebergs(weights, lookback, largest_first):
    bins = packed(weights, 10, lookback, largest_first)
    assert bins == by_the_rule(weights, 10, lookback, largest_first)
    assert sorted(bins) == sorted(packed(weights, 10, lookback, largest_first, TheirPackingIterator))


@pytest.mark.parametrize("lookback", [33, 200, 3000])
@pytest.mark.parametrize("largest_first", [False, True])
def test_a_large_lookback_follows_the_same_rule(lookback, largest_first):
    weights = random.Random(lookback).choices(range(20, 110), k=5000)
    assert packed(weights, 100, lookback, largest_first) == by_the_rule(weights, 100, lookback, largest_first)


@given(weights, lookbacks, st.booleans())
def test_no_more_than_lookback_bins_stay_open(weights, lookback, largest_first):
    bins, taken = packed(weights, 10, lookback, largest_first), []
    items = (taken.append(item) or item for item in range(len(weights)))
    for left, _ in enumerate(PackingIterator(items, 10, lookback, weights.__getitem__, largest_first), 1):
        assert sum(later[0] in taken for later in bins[left:]) <= lookback


def test_an_endless_input_is_packed_lazily():
    assert list(islice(PackingIterator(count(), 2, 1, lambda _: 1), 2)) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([], 0, 1, int), ValueError, "target_weight must be at least 1: 0"),
        (([], 1, -2, int), ValueError, "lookback must be at least 1: -2"),
        (([], 1.5, 1, int), TypeError, "target_weight must be an integer: 1.5"),
        (([], 1, 1, None), TypeError, "weight_func must be callable"),
        ((None, 1, 1, int), TypeError, "not iterable"),
    ],
)
def test_bad_arguments_raise_at_the_call(arguments, error, message):
    with pytest.raises(error, match=message):
        PackingIterator(*arguments)


def test_largest_bin_first_must_be_a_bool():
    with pytest.raises(TypeError, match="largest_bin_first must be True or False: 'no'"):
        PackingIterator([1], 1, 1, int, "no")


def test_a_negative_weight_is_refused():
    with pytest.raises(ValueError, match="at least 0: -1"):
        list(PackingIterator([-1], 1, 1, int))


@pytest.mark.parametrize("lookback", [1, 3, 100])
@pytest.mark.parametrize("largest_first", [False, True])
def test_fractions_are_packed_by_the_same_rule(lookback, largest_first):
    rng = random.Random(lookback)
    eighths = [rng.choice([rng.randrange(90) / 8, rng.randrange(11)]) for _ in range(1000)]
    assert packed(eighths, 10, lookback, largest_first) == by_the_rule(eighths, 10, lookback, largest_first)


def test_unsigned_weights_do_not_wrap_around():
    assert list(PackingIterator([20, 1, 2], 10, 2, np.uint64)) == [[20], [1, 2]]


def test_nan_is_no_weight():
    with pytest.raises(ValueError, match="at least 0: nan"):
        next(PackingIterator(["nan"], 10, 2, float))
