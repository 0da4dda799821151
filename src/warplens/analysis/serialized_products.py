"""Find `wgmma` instructions that run one at a time, because ptxas has put a wait after each of them."""

import itertools
from enum import Enum, auto
from typing import NamedTuple

from warplens.analysis.cfg.flow import Flow, is_call, transfers
from warplens.ir.effects import Action, Control, Semantics
from warplens.isa import Unit, unit_of


class SerializingCause(Enum):
    CALL = auto()
    ACCUMULATOR_USE = auto()
    UNKNOWN = auto()


class SerializedProducts(NamedTuple):
    """`waits` are the needless waits between products. `culprit` is the cause's instruction, or the first product."""

    waits: list[int]
    cause: SerializingCause
    culprit: int


def _waits_for_all(meaning: Semantics) -> bool:
    changes = (each for each in transfers(meaning) if isinstance(each, Control))
    return any(each.action is Action.MATRIX_WAIT and each.scalars[0].detail == 0 for each in changes)


def serialized_products(flow: Flow) -> SerializedProducts | None:
    """Describe a kernel's products if each is waited for, also where nothing uses its result before the next one.

    When ptxas can't keep the products of a function in flight, it waits after every one of them.
    """
    code = flow.code
    meanings = {pc: each for pc, each in enumerate(flow.meanings) if isinstance(each, Semantics)}
    products = [pc for pc in meanings if unit_of(code.instructions[pc].form, code.arch) is Unit.WARPGROUP]
    needless = []
    users = []
    for product, following in itertools.pairwise(products):
        between = [pc for pc in range(product + 1, following) if pc in meanings]
        if not (waits := [pc for pc in between if _waits_for_all(meanings[pc])]):
            return None
        results = set(meanings[product].writes)
        if using := [pc for pc in between if not results.isdisjoint((*meanings[pc].reads, *meanings[pc].writes))]:
            users.append(using[0])
        else:
            needless += waits
    if not needless:
        return None
    if calls := [pc for pc, meaning in meanings.items() if any(map(is_call, transfers(meaning)))]:
        inner = [pc for pc in calls if products[0] < pc < products[-1]]
        if inner or not users:
            return SerializedProducts(needless, SerializingCause.CALL, (inner or calls)[0])
    if users:
        return SerializedProducts(needless, SerializingCause.ACCUMULATOR_USE, users[0])
    return SerializedProducts(needless, SerializingCause.UNKNOWN, products[0])
