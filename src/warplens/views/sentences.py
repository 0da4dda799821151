"""Put the facts of an analysis into sentences, for both the terminal and the report."""

from collections.abc import Iterator

from warplens.analysis.dependencies import Dependency
from warplens.analysis.explanation import Analysis, ExplainedInstruction
from warplens.analysis.facts import Coverage
from warplens.analysis.outline import Region
from warplens.isa import definition_of
from warplens.program.instruction import ControlWord, Instruction
from warplens.views.reading.explainer import Explainer
from warplens.views.terminal import counted

_FILE_NAMES = {"R": "register", "P": "predicate", "UR": "uniform register", "UP": "uniform predicate"}


def control(instruction: Instruction) -> str:
    """Abbreviate an instruction's control word, as in `S2Y W5 R0 wait 0,5`."""
    word = instruction.control
    if word is None:
        return "" if instruction.hint is None else _hint(instruction.hint)
    parts = [f"S{word.stall}Y" if word.yields else f"S{word.stall}"]
    if word.write_scoreboard is not None:
        parts.append(f"W{word.write_scoreboard}")
    if word.read_scoreboard is not None:
        parts.append(f"R{word.read_scoreboard}")
    if word.awaited:
        parts.append(f"wait {','.join(map(str, word.awaited))}")
    return " ".join(parts)


def _hint(hint: int) -> str:
    """Decode Kepler's scheduling byte: 0x04 pairs an instruction with the next, and 0x20 plus n waits n + 1 cycles."""
    return "dual issue" if hint == 0x04 else f"S{(hint & 0x1F) + 1}" if hint >> 5 == 1 else f"hint {hint:#04x}"


def _quoted(analysis: Analysis, address: int | None) -> str:
    """Quote the instruction at an address."""
    line = analysis.line_at(address)
    return f"`{line.text}` at {line.address:#x}" if line else "?"


def dependency(analysis: Analysis, line: ExplainedInstruction, found: Dependency) -> str:
    """Say which instruction a register depends on, and what makes that safe."""
    if found.producer is None:
        return (
            f"{found.register} comes from outside this listing."
            if found.outside
            else f"On some path nothing has written {found.register}, so it holds whatever was left there."
        )
    openings = {
        "read-after-write": "comes from",
        "write-after-write": "replaces the result of",
        "write-after-read": "is overwritten here, after being read by",
    }
    return (
        f"{found.register} {openings[found.kind]} {_quoted(analysis, found.producer)}. {_reason(analysis, line, found)}"
    )


def _reason(analysis: Analysis, line: ExplainedInstruction, found: Dependency) -> str:
    """Say what enforces a dependency, or that nothing does."""
    waiter = (
        "this instruction's wait mask"
        if found.waiter == line.address
        else f"the wait mask of {_quoted(analysis, found.waiter)}"
    )
    match found.by:
        case "scoreboard":
            return f"That signals SB{found.scoreboard}, and {waiter} waits for SB{found.scoreboard}."
        case "in-order" if found.scoreboard is not None:
            return (
                f"Nothing waits for that by name. But its unit works in order, a later instruction there signals "
                f"SB{found.scoreboard}, and {waiter} waits for SB{found.scoreboard}."
            )
        case "in-order" if found.waiter is not None:
            return f"That is done before {_quoted(analysis, found.waiter)}, which queues behind it."
        case "in-order":
            return "Both go through one unit, which works in order."
        case "depbar" if found.scoreboard is None:
            return f"That runs asynchronously, and {_quoted(analysis, found.waiter)} waits for its group."
        case "depbar":
            return (
                f"{_quoted(analysis, found.waiter)} waits until no more than that many operations on "
                f"SB{found.scoreboard} are left. They finish in order, so this older one is done."
            )
        case "stall" if found.cycles is not None:
            return f"Stall counts put {counted(found.cycles, 'cycle')} between them" + (
                f", and it needs {found.needed}." if (found.needed or 0) > 0 else "."
            )
        case "stall":
            return "Its latency is fixed, and the stall counts between them cover it."
        case "hardware":
            return "The hardware tracks this dependency itself."
        case "none" if found.cycles is not None:
            return f"That needs {found.needed} cycles, and the stall counts give only {found.cycles}: a hazard."
        case "none":
            return "On some path nothing waits for that: a hazard."
    earlier = analysis.line_at(found.producer)
    if earlier and earlier.refusal:
        return "That instruction is not modelled, so this is only what its operands suggest."
    return "The listing does not show what makes this safe; `nvdisasm -hex` and `cuobjdump -sass` print control words."


def why(explainer: Explainer, line: ExplainedInstruction) -> Iterator[str]:
    """Yield the sentences that explain an instruction's meaning, values, dependencies and control word."""
    analysis = explainer.analysis
    instruction = line.instruction
    definition = definition_of(instruction.form.opcode, analysis.kernel.arch)
    yield f"It is not analysed: {line.refusal}." if line.refusal or not definition else definition.summary
    yield from explainer.sentences(instruction)
    for found in (*line.depends, *line.overwrites):
        yield dependency(analysis, line, found)
    if instruction.control:
        yield control_word(instruction.control)


def control_word(word: ControlWord) -> str:
    """Say what a control word's stall count and scoreboards do."""
    moments = ((word.write_scoreboard, "its result is written"), (word.read_scoreboard, "its sources are read"))
    signals = [f"signals SB{board} when {when}" for board, when in moments if board is not None]
    if word.drains:
        stall = "holds the warp until it is done"
    elif word.stall:
        stall = f"holds the next instruction back {counted(word.stall, 'cycle')}"
    else:
        stall = "issues with the next instruction"
    return f"Its control word {' and '.join([stall, *signals])}."


def region(found: Region) -> str:
    """Describe a loop, or a divergent region and its reconvergence point."""
    if found.reconverges is None:
        return "loop"
    means = f"convergence barrier {found.barrier}" if found.barrier else f"{found.kind} point on the stack"
    return f"lanes meet again at {found.reconverges:#x} ({means})"


def coverage(covered: Coverage) -> str:
    """Say how much of a kernel was analysed, and what could not be."""
    text = f"{covered.analysed:,} of {counted(covered.instructions, 'instruction')} analysed"
    if covered.unknown:
        text += f" (not modelled: {', '.join(covered.unknown)})"
    if bare := covered.unscheduled:
        which = "none has a" if bare == covered.instructions else f"{bare:,} have no"
        text += f"; {which} control word, so waits and stalls go unchecked there"
    if covered.is_fragment:
        text += "; this is a fragment, so what lies outside it is unknown"
    return text


def _places(addresses: tuple[int, ...]) -> str:
    return f"at {addresses[0]:#x}" + (f" and {len(addresses) - 1} more" if addresses[1:] else "")


def summary(analysis: Analysis) -> dict[str, str]:
    """Return the labelled lines of a kernel's summary: its resources, occupancy, spills and coverage."""
    kernel = analysis.kernel
    fit = analysis.occupancy
    spills = analysis.spills
    peaks = [
        f"{counted(count, _FILE_NAMES[file])} at {address:#x}"
        for file, (count, address) in analysis.peaks.items()
        if file != "CC"
    ]
    sizes = ((kernel.static_shared, "shared memory a block"), (kernel.stack, "stack a thread"))
    resources = [f"{'' if kernel.registers else 'at least '}{analysis.registers} registers a thread"]
    resources += [f"{size:,} bytes of {what}" for size, what in sizes if size]
    occupancy = (
        f"{fit.warps} of {fit.max_warps} warps an SM ({fit.warps / fit.max_warps:.0%}) in "
        f"{counted(fit.blocks, 'block')} of {fit.block_threads} threads, limited by {' and '.join(fit.limiters)}"
    )
    if fit.registers_to_save:
        occupancy += f"; {counted(fit.registers_to_save, 'register')} fewer would fit another block"
    if kernel.static_shared is None and analysis.uses_shared_memory:
        occupancy += "; a listing does not give its shared memory"
    moves = (
        (spills.predicate_saves, "P2R packs predicates into a register"),
        (spills.predicate_restores, "R2P unpacks them"),
        (spills.stores, "stores to the stack"),
        (spills.loads, "loads from it"),
        (spills.unclear, "a spill or a local array (the input does not say which) is accessed"),
    )
    spilled = [f"{what} {_places(addresses)}" for addresses, what in moves if addresses]
    arrays = (
        f"a local array or variable is in memory, and is accessed {_places(spills.arrays)}" if spills.arrays else ""
    )
    return {
        "resources": ", ".join(resources),
        "peak live": ", ".join(peaks) or "nothing",
        "occupancy": occupancy,
        "spills": "; ".join(spilled) or "none",
        **({"local": arrays} if arrays else {}),
        "coverage": coverage(analysis.facts.coverage),
    }
