"""How long each unit's results take.

A unit of fixed latency is covered by stall counts. The others need a scoreboard, and each finishes its instructions in
order. The latencies are data: tools/generate/latencies.py makes them; docs/accuracy-checks.md has their sources.
"""

import functools
import json
from collections.abc import Mapping
from pathlib import Path

from warplens.analysis.dataflow.liveness import REGISTERS, bits
from warplens.isa import Unit
from warplens.program.arch import Arch
from warplens.program.operands import Register

SHARED_QUEUE = frozenset({Unit.SHARED, Unit.MATCH, Unit.MBARRIER})
"""These units finish in one order, but the compiler leaves `MATCH` and `SYNCS` a cycle less for their operands."""
_ALWAYS_VARIABLE = SHARED_QUEUE | {
    Unit.GLOBAL,
    Unit.TEXTURE,
    Unit.CONSTANT,
    Unit.UNIFORM_CONSTANT,
    Unit.SPECIAL,
    Unit.TRANSCENDENTAL,
    Unit.TENSOR_MEMORY,
}
_FAST_DOUBLES = (70, 80, 90, 100)
DATA = Path(__file__).with_name("latencies.json")
ANY = "*"
# A consumer that is absent from the data may read its operands this many cycles later than those that are in it.
_MARGIN = 2
UNPROTECTED = bits(register for register in REGISTERS if register.file != "B")
"""The registers that software must schedule. The branch unit keeps its convergence barriers in order itself."""


@functools.cache
def data_arch_of(arch: Arch) -> str:
    """Return the name of the architecture whose latencies apply to `arch`."""
    return f"sm_{arch.nearest_in({Arch.parse(name).number for name in _table()}) or arch.number}"


def is_variable(unit: Unit, arch: Arch) -> bool:
    """Whether a unit's latency is variable, so that its results need a scoreboard."""
    return unit in _ALWAYS_VARIABLE or unit == Unit.DOUBLE and arch.number not in _FAST_DOUBLES


def queue_of(unit: Unit, arch: Arch) -> Unit:
    """Return the unit that stands for the queue which `unit` is in. Units that share a queue finish in one order.

    Before Volta, global memory is reached through the texture unit.
    """
    if unit == Unit.TEXTURE and not arch.independent_threads:
        return Unit.GLOBAL
    return Unit.SHARED if unit in SHARED_QUEUE else unit


def role(register: Register, is_guard: bool, overwrites: bool) -> str:
    """Name the way in which a later instruction uses a register. A guard is needed earlier than an operand."""
    return f"{register.file} {'overwrite' if overwrites else 'guard' if is_guard else 'operand'}"


def keys(producer: str, use: str, consumer: str) -> tuple[str, ...]:
    """Return the keys under which the data may have a latency, the most specific first."""
    return f"{producer} > {use} > {consumer}", f"{producer} > {use} > {ANY}", f"{ANY} > {use} > {ANY}"


@functools.cache
def _table() -> dict[str, dict[str, dict[str, int]]]:
    return json.loads(DATA.read_text()) if DATA.exists() else {}


def _general_distance(compiled: Mapping[str, int], producer: str, use: str) -> int:
    """Return the least distance seen from this producer to any consumer or, failing that, from any producer."""
    return next((compiled[key] for key in keys(producer, use, ANY) if key in compiled), 0)


def least_distance(compiled: Mapping[str, int], producer: str, use: str, consumer: str) -> int:
    """Estimate the fewest cycles that the compiler leaves between two units.

    `compiled` has the least distances that were seen in compiled code.
    """
    exact = keys(producer, use, consumer)[0]
    if exact in compiled:
        return compiled[exact]
    if use.endswith("overwrite"):  # The later result only has to land later.
        read = use.replace("overwrite", "operand")
        first, second = (compiled.get(keys(unit, read, ANY)[0]) for unit in (producer, consumer))
        return min(first - second, compiled.get(keys(producer, use, ANY)[0], 0)) if first and second else 0
    general = _general_distance(compiled, producer, use)
    return max(general - _MARGIN, min(general, _MARGIN))


@functools.cache
def longest(arch: Arch, producer: str, file: str) -> int:
    """Return the most cycles that any use of a unit's result in a register file is known to need."""
    tables = _table().get(data_arch_of(arch), {}).values()
    known = (cycles for table in tables for key, cycles in table.items() if key.startswith(f"{producer} > {file} "))
    return max(known, default=0)


@functools.cache
def latency(arch: Arch, producer: str, use: str, consumer: str) -> tuple[int, str]:
    """Return the cycles that must pass between two instructions, and a phrase that says how this is known."""
    if producer == Unit.WARPGROUP:
        return 0, "`WARPGROUP.DEPBAR` waits for it"
    table = _table().get(data_arch_of(arch), {})
    compiled = table.get("compiler", {})
    exact = keys(producer, use, consumer)[0]
    measured = table.get("measured", {}).get(exact)
    # A measurement is of a few opcodes, and the compiler may know of quicker ones in the same units.
    if measured and measured <= compiled.get(exact, _general_distance(compiled, producer, use)):
        return measured, "measured on an H100"
    return least_distance(compiled, producer, use, consumer), f"from what the compiler emits for {data_arch_of(arch)}"
