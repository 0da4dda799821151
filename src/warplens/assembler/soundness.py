"""Refuse edits after which a GPU would not do what the listing appears to say."""

from warplens.analysis.dataflow.liveness import BIT
from warplens.analysis.facts import Facts
from warplens.assembler.code import EncodedLine
from warplens.assembler.source import EditedFunction
from warplens.encoding.fields import INSTRUCTION_BYTES
from warplens.ir.effects import Action, Branch, Control
from warplens.program.operands import Register
from warplens.readers.listing import edits


def verify(source: EditedFunction, words: list[EncodedLine], facts: Facts, is_kernel: bool) -> None:
    """Refuse a function that runs past its end, uses a descriptor that is never loaded, or has a broken call."""
    reached = {index for block in facts.graph.blocks for index in block.indices}
    if facts.is_cut_short and len(words) - 1 in reached:
        words[-1].line.refuse(f"control runs past the end of {source.name}", "end it with EXIT")
    written = 0
    for usage in facts.usages:
        written |= usage.writes | usage.may_write
    for index, word in enumerate(words):
        if word.pattern and word.pattern.descriptor:
            register = Register("UR", word.pattern.descriptor.bits.read(word.bits))
            if not written & BIT[register] and is_kernel:
                word.line.refuse(f"it takes its memory descriptor from {register}, which is no longer loaded")
        if source.has_moved and index in facts.semantics:
            _verify_call(source, words, facts, index)


def _verify_call(source: EditedFunction, words: list[EncodedLine], facts: Facts, index: int) -> None:
    """Refuse a call in moved code if its target or its return address could be stale."""
    line = words[index].line
    for effect in facts.semantics[index].effects:
        is_indirect = isinstance(effect, Control) and effect.action is Action.CALL
        if is_indirect and ".REL" in line.row.text and source.moves_functions:
            line.refuse("it calls through a pointer, and the pointers can't follow functions that have moved")
        is_direct = isinstance(effect, Branch) and facts.graph.enters_function(effect)
        if (is_direct or is_indirect) and not _has_return_address(words, facts, index):
            remedy = "put a label directly after the call, and move 32@lo(LABEL@srel) into the register"
            line.refuse("no instruction before it gives the address after it to return to", remedy)


def _has_return_address(words: list[EncodedLine], facts: Facts, call: int) -> bool:
    """Whether an instruction since the previous call loads the address that follows this call."""
    following = (call + 1) * INSTRUCTION_BYTES
    for index in reversed(range(call)):
        instruction = facts.code.instructions[index]
        if edits.CALL.match(instruction.text):
            break
        is_relocated = any(relocation.addend == following for relocation in words[index].relocations)
        if is_relocated or instruction.text.endswith(f", {following:#x}"):
            return True
    return False
