"""What a watched grid leaves for the checks that span several grids."""

from typing import NamedTuple

from warplens.checks.dynamic.phases import Phases
from warplens.checks.finding import Finding
from warplens.checks.footprint import Footprint


class GridEffects(NamedTuple):
    """What a grid did to the memory that whole-program checking tracks.

    Both dictionaries are keyed by window. `footprints` has the bytes that were accessed, and `passed_on` has a finding
    for a store of undefined values, to be reported if they are used later.
    """

    footprints: dict[int, Footprint]
    passed_on: dict[int, Finding]
    has_fences: bool
    phases: Phases | None
