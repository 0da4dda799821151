"""The larger shapes in a kernel: carry chains, regions of control, collectives and spills."""

from collections.abc import Iterator
from dataclasses import dataclass

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.dataflow.producers import NOTHING
from warplens.analysis.facts import Facts
from warplens.ir import ops
from warplens.ir.effects import BY_MEMBER_MASK, Action, Branch, Control, Load, Semantics, Space, Store, Token
from warplens.isa import definition_of
from warplens.program.arch import Arch
from warplens.program.instruction import Instruction
from warplens.program.operands import STACK_POINTER, Immediate, Label, RegisterOperand

COLLECTIVES = {"SHFL", "VOTE", "VOTEU", "MATCH", "REDUX", "CREDUX", "WARPSYNC", "ELECT"}
_MATRICES = {"HMMA", "IMMA", "BMMA", "DMMA", "QMMA", "LDSM", "STSM", "MOVM"}
_MATRICES |= {"HGMMA", "IGMMA", "QGMMA", "BGMMA", "WARPGROUP"}
_BARRIERS = {"BAR", "SYNCS", "UCGABAR_ARV", "UCGABAR_WAIT"}
_COPIES = {"LDGSTS", "LDGDEPBAR", "ARRIVES", "UBLKCP", "UBLKRED", "UTMALDG", "UTMASTG", "UTMAREDG", "UTMACMDFLUSH"}
_COPIES |= {"STAS", "REDAS"}
_KINDS = {"warp": COLLECTIVES, "block": _BARRIERS, "copy": _COPIES, "matrix": _MATRICES}
_PUSHED = {Token.SYNC: "branch", Token.BREAK: "break", Token.CONTINUE: "continue"}


@dataclass(frozen=True)
class CarryChain:
    """The instructions that pass carries on, by address, and the registers that the carries go through."""

    addresses: tuple[int, ...]
    registers: tuple[str, ...]
    broken: bool


@dataclass(frozen=True)
class Region:
    """A `loop`, or code where lanes may part: `branch`, `break` or `continue`. They meet again at `reconverges`."""

    kind: str
    start: int
    end: int
    reconverges: int | None = None
    barrier: str | None = None


@dataclass(frozen=True)
class Collective:
    """`kind` is `warp`, `block`, `copy` or `matrix`. `members` is the member mask or its register, if known."""

    address: int
    kind: str
    summary: str
    members: str | None
    since: Arch


@dataclass(frozen=True)
class Spills:
    """The addresses of `P2R` and `R2P`, and of stores and loads at fixed places on the stack."""

    predicate_saves: tuple[int, ...]
    predicate_restores: tuple[int, ...]
    stores: tuple[int, ...]
    loads: tuple[int, ...]


def carry_chains(facts: Facts) -> list[CarryChain]:
    neighbours: dict[int, set[int]] = {}
    broken = set()
    for index, meaning in facts.semantics.items():
        for register in meaning.carries_in:
            sources = facts.carry_producers.of.get(index, {}).get(register, frozenset())
            neighbours.setdefault(index, set())
            for source in (source for source in sources if source >= 0):
                neighbours[index].add(source)
                neighbours.setdefault(source, set()).add(index)
            if NOTHING in sources:
                broken.add(index)
    chains, seen = [], set[int]()
    for first in sorted(neighbours):
        chain, waiting = set(), [first]
        while waiting:
            if (index := waiting.pop()) not in seen:
                seen.add(index)
                chain.add(index)
                waiting += neighbours[index]
        if ordered := sorted(chain):
            registers = (str(r) for i in ordered if i in facts.semantics for r in facts.semantics[i].carries_in)
            addresses = tuple(facts.code.instructions[i].address for i in ordered)
            chains.append(CarryChain(addresses, tuple(dict.fromkeys(registers)), bool(chain & broken)))
    return chains


def _last_address(instruction: Instruction) -> int | None:
    last = instruction.form.operands[-1]
    return last.address if isinstance(last, Label) else last.bits if isinstance(last, Immediate) else None


def regions(facts: Facts) -> list[Region]:
    code, found, loops = facts.code, [], dict[int, int]()
    reached = {block.end - 1 for block in facts.graph.blocks}
    for index, meaning in facts.semantics.items():
        here = code.instructions[index]
        if here.form.opcode == "BSSY" and (target := _last_address(here)):
            found.append(
                Region("branch", here.address, target - code.arch.instruction_bytes, target, str(meaning.writes[0]))
            )
        for change in transfers(meaning):
            if change.target is None:
                continue
            target = (
                code.instructions[code.index_at[change.target]].address
                if change.target in code.index_at
                else change.target
            )
            if isinstance(change, Branch) and not change.is_call and target <= here.address and index in reached:
                loops[target] = here.address
            elif isinstance(change, Control) and change.action is Action.PUSH and change.scalars[0].detail in _PUSHED:
                end = code.instructions[code.index_at.get(target, 0) - 1].address
                found.append(Region(_PUSHED[change.scalars[0].detail], here.address, max(end, here.address), target))
    found += [Region("loop", start, end) for start, end in loops.items() if _cycles(facts, start, end)]
    return sorted(found, key=lambda region: (region.start, -region.end))


def _cycles(facts: Facts, start: int, end: int) -> bool:
    """Compilers put rare paths at the end and branch back from them, which makes no loop."""
    code, flow = facts.code, facts.flow
    if start not in code.index_at:
        return True
    first, last = flow.block_number(code.index_at[start]), flow.block_number(code.index_at[end])
    reachable = {flow.blocks[first].start}
    for block in flow.blocks[first : last + 1]:
        if block.start in reachable:
            reachable.update(flow.successors(block))
    return flow.blocks[last].start in reachable


def collectives(facts: Facts) -> Iterator[Collective]:
    """A listing has a member mask only in the `WARPSYNC` before a collective, if the compiler needed one."""
    mask, has_copies = None, any(i.form.opcode in _COPIES for i in facts.code.instructions)
    for index, meaning in facts.semantics.items():
        instruction = facts.code.instructions[index]
        opcode, changes = instruction.form.opcode, transfers(meaning)
        if changes:
            masked = any(isinstance(change, Control) and change.action in BY_MEMBER_MASK for change in changes)
            mask = _mask_of(instruction) if masked else None
        waits_for_copies = opcode == "DEPBAR" and has_copies
        kind = "copy" if waits_for_copies else next((k for k, opcodes in _KINDS.items() if opcode in opcodes), None)
        definition = definition_of(opcode, facts.code.arch)
        if kind and definition:
            members = instruction.members or mask if kind == "warp" else None
            yield Collective(instruction.address, kind, definition.summary, members, Arch(definition.since))
        elif opcode == "NOP" and instruction.members:
            summary = (
                "A `__syncwarp()` that needs no instruction, because the compiler knows that the lanes are together."
            )
            yield Collective(instruction.address, "warp", summary, instruction.members, Arch(70))


def _mask_of(instruction: Instruction) -> str:
    operand = next((o for o in instruction.form.operands if not isinstance(o, Label)), None)
    return (
        str(operand.register)
        if isinstance(operand, RegisterOperand)
        else operand.text
        if isinstance(operand, Immediate)
        else "0xffffffff"
    )


def _stack_use(meaning: Semantics) -> type[Load | Store] | None:
    for effect in meaning.effects:
        if isinstance(effect, Load | Store) and effect.access.space is Space.LOCAL:
            address = effect.access.low
            base = address.args[0] if address.op is ops.ADD and address.args[1].op is ops.CONSTANT else address
            return type(effect) if base.detail == STACK_POINTER else None
    return None


def spills(facts: Facts) -> Spills:
    """Where the compiler has marked its spills, only those count. Otherwise a small array may be among them."""
    instructions = facts.code.instructions
    marked = any(instruction.spill for instruction in instructions)
    uses = {i: _stack_use(m) for i, m in facts.semantics.items() if instructions[i].spill or not marked}
    saves, restores = (tuple(i.address for i in instructions if i.form.opcode == opcode) for opcode in ("P2R", "R2P"))
    stores, loads = (tuple(instructions[i].address for i, use in uses.items() if use is kind) for kind in (Store, Load))
    return Spills(saves, restores, stores, loads)
