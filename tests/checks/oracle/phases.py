"""The rules that keep one phase of an mbarrier or a named barrier from being mistaken for another."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from oracle.order import loads


@dataclass
class _Phase:
    """`arrivals` pairs each arrival with the vector clock that it released. `passed` has each warp's passing tests."""

    parity: int
    arrivals: list = field(default_factory=list)
    passed: dict = field(default_factory=dict)

    @property
    def last_arrival(self):
        return self.arrivals[-1][0]


class Phases:
    """Keeps all the phases of each mbarrier, by its address, and of each barrier, by its block and name.

    Its methods yield the pairs of accesses that are at fault.
    """

    def __init__(self):
        self._of = defaultdict(list)

    def forget(self, address):
        self._of.pop(address, None)

    def arrive(self, access, parity, clock):
        """Follow an arrival, which the vector clock `clock` happens before."""
        yield from self._enter(access.start, parity)
        phases = self._of[access.start]
        if not access.site.unit:
            yield from _unordered(phases[-2:-1], access, clock)
        phases[-1].arrivals.append((access, clock))

    def test(self, access, parity, clock, has_passed):
        """Follow a test. All of a warp's passing tests in a phase count as made at the time of the first."""
        yield from self._enter(access.start, parity)
        phases = self._of[access.start]
        yield from _unordered(phases[-3:-2] if has_passed else phases[-3:-1], access, clock)
        if has_passed:
            tests = phases[-1].passed.setdefault(access.thread // 32, [])
            tests.append(replace(tests[0], owner=loads(access.thread)) if tests else access)

    def _enter(self, address, parity):
        """Start a new phase if the parity has changed. One of the last phase's passing tests must precede its end."""
        phases = self._of[address]
        if phases and phases[-1].parity == parity:
            return
        for ended in phases[-1:]:
            tests = [test for _, each in sorted(ended.passed.items()) for test in each]
            if tests and ended.arrivals and not any(t.is_in(clock) for t in tests for _, clock in ended.arrivals):
                yield tests[0], ended.last_arrival
        phases.append(_Phase(parity))


def _unordered(phases, access, clock):
    """Pair an access with the last arrival of each of some phases, unless that happens before it."""
    return ((each.last_arrival, access) for each in phases if each.arrivals and not each.last_arrival.is_in(clock))
