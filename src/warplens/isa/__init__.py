"""What each instruction means, written once. Importing a family's module registers its definitions."""

from warplens.isa import (  # noqa: F401
    atomics,
    barriers,
    bits,
    collectives,
    compare,
    control,
    convert,
    floating,
    half,
    integer,
    integer_legacy,
    memory,
    moves,
    packed,
    special_functions,
    stack_control,
    video,
)
from warplens.isa.registry import Definition, Refusal, definition_of, definitions, lift

__all__ = ["Definition", "Refusal", "definition_of", "definitions", "lift"]
