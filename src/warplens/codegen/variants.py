"""The forms in which a kernel's code is compiled."""

from enum import Enum
from typing import NamedTuple

from warplens import settings
from warplens.native.marks import symbol
from warplens.runtime.events import Events

ENTRY = "region"
"""The symbol of a region's function."""
BASELINE = "baseline"
"""In tuned code, the symbol of the same region's general function."""


class Tier(Enum):
    """The values are those of `WARPLENS_TUNING` that choose a tier for all code."""

    INTERPRETER = "interpreted"
    BASELINE = "never"
    OPTIMIZING = "always"


_TIER_NAMES = [tier.value for tier in Tier]


def chosen_tier() -> Tier | None:
    """None lets code move up as it runs."""
    setting = settings.choice("WARPLENS_TUNING", _TIER_NAMES)
    return Tier(setting) if setting else None


class Stepping(NamedTuple):
    """Code that stops after every instruction, and tells the observers. It has the events of each, in their order."""

    observers: tuple[Events, ...]

    def __repr__(self) -> str:
        """It is part of a cache key, so it must be the same in every process."""
        return repr([[function and symbol(function) for function in events] for events in self.observers])


class Specialization(NamedTuple):
    """Code that is tuned for one size of block."""

    block: tuple[int, int, int]


Variant = Stepping | Specialization | None
"""None is general code, or the tapes that stand in for it at first."""


def tier_name(variant: Variant, is_whole: bool) -> str:
    """Describe a compiled variant, for the output of `WARPLENS_DEBUG`."""
    if isinstance(variant, Specialization):
        return (
            f"optimized for blocks of {'x'.join(map(str, variant.block))}, {'whole' if is_whole else 'partial'} warps"
        )
    return "baseline, single-stepping" if isinstance(variant, Stepping) else "baseline"
