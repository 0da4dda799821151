"""Store a basic block's results in the warp's registers.

Every new value is computed before any is stored, since a register's leaf stands for its value at the block's start.
"""

from collections.abc import Callable, Sequence

from warplens.codegen.lowering.values import WHOLE_WARP, Lowering
from warplens.ir.nodes import Node
from warplens.ir.types import BOOL
from warplens.program.operands import Register
from warplens.runtime.state import register_offset

Registers = dict[Register, Node]


def store(values: Lowering, registers: Registers, store_vectors: Callable[[Registers], None]) -> None:
    """Store `registers` in the warp.

    Predicates and uniform registers take one word each, and are stored here. The others go to `store_vectors`, which is
    expected to call `store_groups`.
    """
    vectors = {r: node for r, node in registers.items() if not r.is_uniform and node.type is not BOOL}
    words = {r: _new_word(values, r, node) for r, node in registers.items() if r not in vectors}
    if vectors:
        store_vectors(vectors)
    for register, word in words.items():
        values.out.store("i32", word, values.warp, register_offset(register))


def _new_word(values: Lowering, register: Register, node: Node) -> str:
    """Compute the new word of a predicate or a uniform register. A predicate changes only in the active lanes."""
    out = values.out
    if register.is_uniform:
        return values.mask(node) if node.type is BOOL else values.value_of(node)
    old = out.load("i32", values.warp, register_offset(register))
    differences = out.value(f"xor i32 {old}, {values.mask(node)}")
    changes = out.value(f"and i32 {differences}, {values.active}")
    return out.value(f"xor i32 {old}, {changes}")


def store_groups(values: Lowering, vectors: Registers, groups: Sequence[int], may_be_whole: bool = False) -> None:
    """Store some lane groups of vector registers, so that inactive lanes keep their values.

    With `may_be_whole`, a second copy of the code serves a whole warp, and does not load the old values.
    """
    out = values.out
    parts = [(register_offset(r), group, values.part(node, group)) for r, node in vectors.items() for group in groups]

    def overwrite() -> None:
        for offset, group, new in parts:
            values.store_part(new, values.warp, offset, group)

    if values.active == WHOLE_WARP:
        overwrite()
        return
    end = out.fresh()
    if may_be_whole:
        partly = out.fresh()
        out.require(out.value(f"icmp eq i32 {values.active}, {WHOLE_WARP}"), partly, likely=False)
        overwrite()
        out.jump(end)
        out.start(partly)
    active = {group: values.predicate(values.active, group) for group in groups}
    for offset, group, new in parts:
        values.blend_part(new, active[group], values.warp, offset, group)
    out.jump(end)
    out.start(end)
