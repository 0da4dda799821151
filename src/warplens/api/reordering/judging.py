"""Find the bytes of the GPU's result that no order of threads accounts for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from warplens.api.capture import SavedLaunch
from warplens.api.reordering import permutations, races, rounding, sums
from warplens.api.reordering.elements import ElementTable
from warplens.api.reordering.memory import Addresses, Flags, MemoryImage, positions_in
from warplens.api.reordering.orders import SHUFFLED_RUNS, OrderedRun, Reorderer
from warplens.launch.arguments import dtypes

_FIRST_RUNS = 4


class Judgement(NamedTuple):
    """The `unexplained` bytes, of which the `suspects` are most surely wrong. The seed `schedule` changes the result.

    If it `may_be_chance`, every unexplained element varies with order, and breaks no bound or invariant.
    """

    unexplained: Addresses
    suspects: Addresses
    schedule: int | None = None
    may_be_chance: bool = False


def judge(saved: SavedLaunch, gpu: MemoryImage, budget: int | None) -> Judgement:
    """Judge the bytes in which `gpu` differs from the result in `saved`.

    The evidence is weighed whenever the number of runs has doubled, until all is explained or more runs can't help.
    """
    reorderer = Reorderer(saved, budget)
    runs: list[OrderedRun] = []
    for run in reorderer.runs():
        runs.append(run)
        if len(runs) >= _FIRST_RUNS and len(runs).bit_count() == 1:
            judgement = _weigh(saved, gpu, reorderer.initial, runs)
            is_deterministic = not any(run.has_atomics or run.memory.changed.size for run in runs)
            is_hopeless = is_deterministic or len(runs) >= SHUFFLED_RUNS and not judgement.may_be_chance
            if is_hopeless or not judgement.unexplained.size:
                return judgement
    return _weigh(saved, gpu, reorderer.initial, runs) if runs[1:] else Judgement(gpu.changed, gpu.changed)


def _weigh(saved: SavedLaunch, gpu: MemoryImage, initial: MemoryImage, runs: Sequence[OrderedRun]) -> Judgement:
    """Try each rule in turn. The flags here are for `changed`: the bytes that any run or the GPU leaves otherwise."""
    schedule = next((run.schedule for run in runs if run.schedule and _differ(run.memory, runs[0].memory)), None)
    changed = np.unique(np.concatenate([gpu.changed, *(run.memory.changed for run in runs)]))
    is_wrong = positions_in(gpu.changed, changed)[1]
    is_sum, is_bounded = np.zeros((2, changed.size), bool)
    for found in sums.among(changed, gpu, initial, runs[:_FIRST_RUNS]):
        positions, is_inside = positions_in(found.elements, changed & -found.width)
        is_sum |= is_inside
        is_wrong[is_inside] &= ~found.is_possible[positions[is_inside]]
        is_bounded[is_inside] |= found.has_fixed_terms[positions[is_inside]]
    if not is_wrong.any():
        return Judgement(changed[is_wrong], changed[is_wrong], schedule)

    table = ElementTable(changed[is_wrong], gpu, runs)
    element = positions_in(table.addresses, changed & -table.width)[0]
    kept, broken = permutations.judge(table, np.bincount(element, is_sum) == 0)
    was_seen = (table.values == table.gpu).any(axis=0)
    is_wrong &= (broken | ~(kept | was_seen | races.could_be_last(table) | races.could_take_slot(table)))[element]

    is_open = ~is_bounded & ~(kept | broken)[element]
    pcs = table.as_first_written(table.pcs)[element]
    for pc in np.unique(pcs[is_open & is_wrong]) if runs[0].has_atomics else ():
        written = is_open & (pcs == pc)
        is_wrong[written] &= ~_is_rounding(saved, changed[written], gpu, runs)

    is_novel = is_wrong & ~np.isin(table.gpu, table.values)[element]
    may_be_chance = bool((is_open & table.value_varies[element])[is_wrong].all())
    return Judgement(changed[is_wrong], changed[is_novel if is_novel.any() else is_wrong], schedule, may_be_chance)


def _differ(first: MemoryImage, second: MemoryImage) -> bool:
    return not (np.array_equal(first.changed, second.changed) and np.array_equal(first.values, second.values))


def _is_rounding(saved: SavedLaunch, changed: Addresses, gpu: MemoryImage, runs: Sequence[OrderedRun]) -> Flags:
    """The bytes are read in the type of the parameter that points to them, or else in each float type in turn."""
    found = saved.element_at(int(changed[0]))
    declared = dtypes.type_name(found.dtype) if found else "u8"
    formats = [format for format in rounding.FORMATS if declared in (format, "u8")]
    return rounding.within_noise(changed, formats, gpu, runs)
