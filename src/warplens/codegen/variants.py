"""The tiers, and the variants in which a kernel's code is compiled."""

from enum import Enum
from typing import NamedTuple

from warplens import settings
from warplens.native.decorators import symbol
from warplens.runtime.events import Events

ENTRY = "region"
"""The symbol of a region's function."""
BASELINE = "baseline"
"""The symbol by which optimized code calls the baseline function of the same region."""


class Tier(Enum):
    """A tier of execution. Its value is the setting of `WARPLENS_TUNING` that selects it for all code."""

    INTERPRETER = "interpreted"
    BASELINE = "never"
    OPTIMIZING = "always"


_TIER_NAMES = [tier.value for tier in Tier]


def chosen_tier() -> Tier | None:
    """Return the tier that `WARPLENS_TUNING` selects, or None if code is to move up the tiers as it gets hot."""
    setting = settings.choice("WARPLENS_TUNING", _TIER_NAMES)
    return Tier(setting) if setting else None


class Stepping(NamedTuple):
    """The variant that stops after every instruction and notifies the observers. It has each one's events, in order."""

    observers: tuple[Events, ...]

    def __repr__(self) -> str:
        """Name the observers' functions. The text is part of a cache key, so it must be the same in every process."""
        return repr([[function and symbol(function) for function in events] for events in self.observers])


class Specialization(NamedTuple):
    """The variant that the optimizing tier compiles for one size of thread block."""

    block: tuple[int, int, int]


Variant = Stepping | Specialization | None
"""None stands for baseline code, and for the bytecode that runs before that is compiled."""


def tier_name(variant: Variant, is_whole: bool) -> str:
    """Describe a compiled variant, for the output of `WARPLENS_DEBUG`."""
    if isinstance(variant, Specialization):
        return (
            f"optimized for blocks of {'x'.join(map(str, variant.block))}, {'whole' if is_whole else 'partial'} warps"
        )
    return "baseline, single-stepping" if isinstance(variant, Stepping) else "baseline"
