"""Encode basic blocks as bytecode. Each instruction is encoded by itself, so no analysis of the others is needed."""

from collections.abc import Sequence

from warplens.analysis.cfg.flow import BasicBlock, Flow, Probe
from warplens.codegen.exits import jump_to, service_target
from warplens.codegen.interpreter import handlers
from warplens.codegen.interpreter.format import SLOT_BYTES, Header
from warplens.codegen.interpreter.instructions import EncodedInstruction, encode_instruction
from warplens.codegen.interpreter.names import of_writer
from warplens.ir.effects import Branch, Semantics
from warplens.ir.nodes import is_constant


def encode(flow: Flow, block: BasicBlock) -> list[int]:
    """Encode a basic block: its header, its instructions, the charge of fuel and its exits."""
    words = [0] * len(Header)
    words[Header.INSTRUCTIONS] = len(block.indices)
    words[Header.FRAME_BYTES] = SLOT_BYTES
    for position, pc in enumerate(block.indices):
        meaning = flow.meanings[pc]
        if not isinstance(meaning, Semantics):
            words += (of_writer(handlers.charge), position, of_writer(handlers.refuse), pc)
            return words
        instruction = encode_instruction(meaning.effects)
        assert pc + 1 == block.end or not instruction.transfers
        if probes := flow.probes.get(pc):
            _add_probes(words, [probe for probe in probes if not is_constant(probe.when, 1)])
        if instruction.needs_pc:
            words += (of_writer(handlers.set_pc), pc, position)
        _add_operations(words, instruction)
        if probes:  # As in compiled code, an instruction that faults is not counted.
            _add_probes(words, [probe for probe in probes if is_constant(probe.when, 1)])
    words += (of_writer(handlers.charge), len(block.indices))
    for transfer, operands in instruction.transfers:
        if isinstance(transfer, Branch):
            jump = jump_to(flow, block, index := flow.code.index_at[transfer.target])
            words += (of_writer(handlers.branch, jump.closes_loop, jump.streams), *operands, index)
        else:
            target = service_target(flow, block, transfer)
            form = transfer.action, len(transfer.scalars), bool(transfer.per_lane), target is not None
            words += (of_writer(handlers.control, *form), *operands)
            words += [] if target is None else [target]
    words += (of_writer(handlers.fall_through), block.end)
    return words


def _add_operations(words: list[int], encoded: EncodedInstruction) -> None:
    words += encoded.words
    words[Header.FRAME_BYTES] = max(words[Header.FRAME_BYTES], encoded.frame_bytes)


def _add_probes(words: list[int], probes: Sequence[Probe]) -> None:
    """Append some probes. A probe's condition is computed as that of a branch would be."""
    for counter, when in probes:
        condition = encode_instruction((Branch(0, when),))
        _add_operations(words, condition)
        [(_, operands)] = condition.transfers
        words += (of_writer(handlers.count), *operands, counter)
