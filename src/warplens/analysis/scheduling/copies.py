"""Which instructions wait for asynchronous copies."""

from warplens.analysis.cfg.flow import Flow
from warplens.ir.effects import Commit, Semantics, Wait
from warplens.program.instruction import Instruction


def copy_scoreboard(instruction: Instruction) -> int:
    """Return the scoreboard that counts a group of copies. If a listing does not say, it is SB0, as compilers use."""
    word = instruction.control
    return word and (word.read_scoreboard if word.write_scoreboard is None else word.write_scoreboard) or 0


def waits(instruction: Instruction, meaning: Semantics) -> list[Wait]:
    """Return all of an instruction's scoreboard waits: those of its wait mask, and its explicit ones."""
    by_mask = [Wait(board, 0) for board in instruction.control.awaited] if instruction.control else []
    return by_mask + [effect for effect in meaning.effects if isinstance(effect, Wait)]


def copy_waits(flow: Flow) -> dict[int, int]:
    """Map each instruction that waits for groups of copies to the number of groups that it lets stay in flight."""
    known = [(pc, flow.code.instructions[pc], m) for pc, m in enumerate(flow.meanings) if isinstance(m, Semantics)]
    boards = {copy_scoreboard(i) for _, i, m in known if any(isinstance(effect, Commit) for effect in m.effects)}
    found = {pc: [w.pending for w in waits(i, m) if w.scoreboard in boards] for pc, i, m in known if boards}
    return {pc: min(counts) for pc, counts in found.items() if counts}
