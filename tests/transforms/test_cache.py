"""The cache of traces."""

import pytest

from retrodict.graph.structure import Stale
from retrodict.transforms.cache import MAX_PATHS, TraceCache, Variants


def serving(wanted):
    def attempt(trace):
        if trace != wanted:
            raise Stale
        return trace

    return attempt


def test_the_paths_that_served_last_are_kept():
    variants = Variants()
    for path in range(3 * MAX_PATHS):
        variants.add(path)
        assert variants.replay(serving(0)) == 0
    assert variants.traces == [0, *range(3 * MAX_PATHS - 1, 2 * MAX_PATHS, -1)]
    with pytest.raises(Stale):
        variants.replay(serving(1))


def test_tracing_backs_off_until_a_trace_serves():
    variants = Variants()
    assert [call for call in range(1, 20) if variants.is_due(warm_up=2)] == [3, 6, 12]
    variants.add("path")
    variants.replay(serving("path"))
    assert variants.is_due()


def test_the_oldest_signatures_are_forgotten():
    cache = TraceCache(2)
    for signature in "abc":
        cache[signature].add(signature)
    assert {key: variants.traces for key, variants in cache.items()} == {"b": ["b"], "c": ["c"]}
