"""The larger structures that `explain` shows: carry chains, regions of control and collectives."""

from collections.abc import Iterator
from dataclasses import dataclass

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.dataflow.producers import NOTHING
from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.ir.effects import BY_MEMBER_MASK, Action, Branch, Control, Token, Wait
from warplens.isa import Trait, definition_of, first_architecture
from warplens.program.arch import Arch
from warplens.program.instruction import Instruction
from warplens.program.operands import Immediate, Label, RegisterOperand

_KINDS = {Trait.WARP_COLLECTIVE: "warp", Trait.BLOCK_BARRIER: "block", Trait.ASYNC_COPY: "copy", Trait.MATRIX: "matrix"}
_PUSHED = {Token.SYNC: "branch", Token.BREAK: "break", Token.CONTINUE: "continue"}


@dataclass(frozen=True)
class CarryChain:
    """The addresses of instructions that pass carries to one another, and the registers that hold the carries.

    The chain is `broken` if an instruction reads a carry that nothing may have written.
    """

    addresses: tuple[int, ...]
    registers: tuple[str, ...]
    broken: bool


@dataclass(frozen=True)
class Region:
    """A `loop`, or code in which lanes may diverge: a `branch`, `break` or `continue`.

    The lanes reconverge at the address `reconverges`, through the convergence barrier `barrier` from Volta on.
    """

    kind: str
    start: int
    end: int
    reconverges: int | None = None
    barrier: str | None = None


@dataclass(frozen=True)
class Collective:
    """An instruction that several threads carry out together. `kind` is `warp`, `block`, `copy` or `matrix`.

    `members` is the member mask or its register, if that is known. `since` is the first architecture that has it.
    """

    address: int
    kind: str
    summary: str
    members: str | None
    since: Arch


def carry_chains(facts: Facts) -> list[CarryChain]:
    """Group the instructions that produce and consume carries into connected chains."""
    neighbours: dict[int, set[int]] = {}
    broken = set()
    for index, meaning in facts.semantics.items():
        for register in meaning.carries_in:
            sources = facts.producers.of.get(index, {}).get(register, frozenset())
            neighbours.setdefault(index, set())
            for source in (source for source in sources if source >= 0):
                neighbours[index].add(source)
                neighbours.setdefault(source, set()).add(index)
            if NOTHING in sources:
                broken.add(index)
    chains = []
    seen = set[int]()
    for first in sorted(neighbours):
        if first not in seen:
            chain = reachable([first], neighbours.__getitem__)
            seen |= chain
            ordered = sorted(chain)
            registers = (str(r) for i in ordered if i in facts.semantics for r in facts.semantics[i].carries_in)
            addresses = tuple(facts.code.instructions[i].address for i in ordered)
            chains.append(CarryChain(addresses, tuple(dict.fromkeys(registers)), bool(chain & broken)))
    return chains


def _last_address(instruction: Instruction) -> int | None:
    """Return the code address in an instruction's last operand, if it has one."""
    last = instruction.form.operands[-1]
    return last.address if isinstance(last, Label) else last.bits if isinstance(last, Immediate) else None


def regions(facts: Facts) -> list[Region]:
    """Find a kernel's loops and divergent regions, outermost first."""
    code = facts.code
    found = []
    loops = dict[int, int]()
    reached = {block.end - 1 for block in facts.graph.blocks}
    for index, meaning in facts.semantics.items():
        here = code.instructions[index]
        if Trait.OPENS_REGION in facts.traits[index] and (target := _last_address(here)):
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
    found += [Region("loop", start, end) for start, end in loops.items() if _closes_loop(facts, start, end)]
    return sorted(found, key=lambda region: (region.start, -region.end))


def _closes_loop(facts: Facts, start: int, end: int) -> bool:
    """Whether a backward branch from `end` to `start` closes a loop.

    Compilers also put rare paths at the end of a kernel and branch back from them, which makes no loop.
    """
    code = facts.code
    flow = facts.flow
    if start not in code.index_at:
        return True
    first = flow.block_number(code.index_at[start])
    last = flow.block_number(code.index_at[end])

    def later_blocks(number: int) -> list[int]:
        return [n for n in map(flow.block_number, flow.successors(flow.blocks[number])) if number < n <= last]

    return last in reachable([first], later_blocks)


def collectives(facts: Facts) -> Iterator[Collective]:
    """Yield a kernel's collectives.

    A listing shows a member mask only in the `WARPSYNC` before a collective, if the compiler needed one.
    """
    mask = None
    has_copies = any(Trait.ASYNC_COPY in traits for traits in facts.traits)
    for index, meaning in facts.semantics.items():
        instruction = facts.code.instructions[index]
        traits = facts.traits[index]
        changes = transfers(meaning)
        if changes:
            masked = any(isinstance(change, Control) and change.action in BY_MEMBER_MASK for change in changes)
            mask = _mask_of(instruction) if masked else None
        waits_for_copies = has_copies and any(isinstance(effect, Wait) for effect in meaning.effects)
        kind = "copy" if waits_for_copies else next((_KINDS[trait] for trait in _KINDS if trait in traits), None)
        definition = definition_of(instruction.form.opcode, facts.code.arch)
        if kind and definition:
            members = instruction.members or mask if kind == "warp" else None
            yield Collective(
                instruction.address, kind, definition.summary, members, first_architecture(instruction.form.opcode)
            )
        elif Trait.STANDS_FOR_SYNC in traits and instruction.members:
            summary = (
                "A `__syncwarp()` that needs no instruction, because the compiler knows that the lanes are together."
            )
            yield Collective(instruction.address, "warp", summary, instruction.members, Arch(70))


def _mask_of(instruction: Instruction) -> str:
    """Return the text of the member mask that a synchronizing instruction waits for."""
    operand = next((o for o in instruction.form.operands if not isinstance(o, Label)), None)
    if isinstance(operand, RegisterOperand):
        return str(operand.register)
    return operand.text if isinstance(operand, Immediate) else "0xffffffff"
