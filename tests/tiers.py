"""Which cases of a test run in `make test`, `make test-full` and `make test-release`."""

import itertools
from collections import defaultdict

import pytest


def pairwise(*factors):
    """Few combinations, in which any two values of different factors meet."""

    def pairs(row):
        return set(itertools.combinations(enumerate(row), 2))

    rows = list(itertools.product(*(range(len(factor)) for factor in factors)))
    missing = set().union(*map(pairs, rows))
    while missing:
        best = max(rows, key=lambda row: len(pairs(row) & missing))
        missing -= pairs(best)
        yield tuple(factor[index] for factor, index in zip(factors, best, strict=True))


def spread(items, count):
    """So many of them, from the first to the last."""
    if count >= len(items):
        return items
    return [items[i * (len(items) - 1) // max(count - 1, 1)] for i in range(count)]


def pytest_addoption(parser):
    parser.addoption("--one-case", action="store_true", help="of each test, and none emulated")


def by_test(items):
    tests = defaultdict(list)
    for item in items:
        tests[item.path, item.originalname].append(item)
    return tests.values()


def apply_tiers(cases, quick, full=None):
    candidates = [case for case in cases if not case.get_closest_marker("slow")]
    first = spread(candidates, quick)
    rest = [case for case in cases if case not in first]
    second = rest if full is None else spread(rest, full - len(first))
    for case in rest:
        case.add_marker("slow" if case in second else "release")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for cases in by_test(items):
        if marker := cases[0].get_closest_marker("cases"):
            apply_tiers(cases, **marker.kwargs)
    yield
    if config.getoption("--one-case"):
        emulated = {"emulator", "gpu_in"}
        items[:] = [each[0] for each in by_test(items) if not emulated & set(each[0].fixturenames)]
