"""A pytest plugin that shortens sweeps, unless `--all-cases` is given.

`@pytest.mark.cover_forms` keeps enough of a test's recorded cases to execute every instruction form that all of them
do. The test's parameters are `name`, and optionally `arch` and `folder`. With `by_opcode=True`, forms that differ only
in modifiers and operands count as one.

`@pytest.mark.cover_values` keeps enough combinations of a test's parameters to use every value of each.
"""

import collections

import pytest

from harness import GOLDEN, forms


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="Run every case of each sweep, and not only a cover.")


def cover_forms(items, by_opcode=False):
    def run_of(item):
        given = item.callspec.params
        return forms.Run(given.get("folder", GOLDEN).name, given["name"], given.get("arch", "sm_90a"))

    chosen = forms.cover([run_of(item) for item in items], by_opcode)
    return [item for item in items if run_of(item) in chosen]


def cover_values(items):
    values = {
        position: {(name, repr(value)) for name, value in item.callspec.params.items()}
        for position, item in enumerate(items)
    }
    return [items[position] for position in forms.greedy_cover(values, dict.fromkeys(values, 1))]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--all-cases"):
        return
    left_out = set()
    for choose in (cover_forms, cover_values):
        sweeps = collections.defaultdict(list)
        for item in items:
            if item.get_closest_marker(choose.__name__):
                sweeps[item.function].append(item)
        for sweep in sweeps.values():
            left_out |= {*sweep} - {*choose(sweep, **sweep[0].get_closest_marker(choose.__name__).kwargs)}
    config.hook.pytest_deselected(items=[item for item in items if item in left_out])
    items[:] = [item for item in items if item not in left_out]
