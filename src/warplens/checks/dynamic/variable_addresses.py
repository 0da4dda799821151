"""Find the places where a kernel's code takes the address of a variable whose bounds are known."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from warplens.analysis.facts import Facts
from warplens.analysis.origins import Definition
from warplens.checks.dynamic import shared_variables
from warplens.ir import ops, warp
from warplens.ir.effects import Semantics, Space, Write
from warplens.ir.nodes import Node, constant, register_leaf
from warplens.ir.types import U32, signed
from warplens.launch.relocation import low_half_of
from warplens.launch.variables import BoundedVariable, bounded_variables, is_debug_build
from warplens.program.addresses import USER_CONSTANT_BANK
from warplens.program.module import KernelInfo
from warplens.program.operands import STACK_POINTER
from warplens.readers import ptx_functions
from warplens.readers.names import demangle
from warplens.readers.ptx_functions import PtxFunction, PtxStatement

_FRAME_SLOT = re.compile(r"add\.u64 \S+, %SP, (\d+)")
_FRAME_START = re.compile(r"mov\.[bu]64 %SPL, __local_depot\d+")
_CONSTANT_DECLARATION = re.compile(r"\.const\s+(?:\.align\s+\d+\s+)?\.\w+\s+([\w$]+)\s*[\[=;]")
_SYMBOL = re.compile(r"mov\.[bu]64 \S+, ([\w$]+)")


class VariableAddress(NamedTuple):
    """A variable, and the low word of its address. A local variable has none, since that differs between calls."""

    variable: BoundedVariable
    start: Node | None


class VariableAddresses:
    """`leaves` and `sources` are the values and the definitions that are a variable's address, as `Origins` takes them.

    `meanings` has the semantics of the kernel's instructions, with the addresses at which the variables really lie.
    """

    def __init__(self, kernel: KernelInfo, facts: Facts, meanings: Mapping[int, Semantics]) -> None:
        self._kernel = kernel
        self._facts = facts
        self._meanings = meanings
        self._variables = [variable for variable in bounded_variables(kernel) if variable.size]
        self._in_module = {each.name: each for each in self._variables if each.space is not Space.LOCAL}
        self.leaves = dict(self._in_constant_banks())
        self.sources = dict(self._in_instructions())
        if self._variables and is_debug_build(kernel):
            self.sources |= self._in_debug_build()

    def _in_constant_banks(self) -> Iterator[tuple[Node, VariableAddress]]:
        """Yield the words of the compiler's own constant banks that hold the address of a `__device__` variable."""
        by_address = {each.place: each for each in self._in_module.values() if each.space is Space.GLOBAL}
        banks = {**(self._kernel.data.banks if self._kernel.data else {}), **self._kernel.banks}
        banks.pop(USER_CONSTANT_BANK, None)  # The program may change the pointers that it keeps there.
        read = {word for meaning in self._meanings.values() for word in meaning.constants}
        for number, bank in banks.items():
            for offset in (offset for offset in bank.pointers if (number, offset) in read):
                if variable := by_address.get(int.from_bytes(bank.data[offset : offset + 8], "little")):
                    word = warp.constant_word(number, offset).node
                    yield word, VariableAddress(variable, word)

    def _in_instructions(self) -> Iterator[tuple[Definition, VariableAddress]]:
        """Yield the moves of an immediate that a relocation has made from a variable's address."""
        for index, instruction in enumerate(self._facts.code.instructions if self._in_module else ()):
            half = low_half_of(instruction)
            if not half or not (variable := self._in_module.get(half.name)) or not (write := self._first_write(index)):
                continue
            # Two variables may have one name, so the address that the reader has filled in must be this one's.
            as_read = replace(write, value=constant(U32, variable.place + half.addend))
            if as_read in self._facts.semantics[index].effects:
                start = constant(U32, write.value.detail - half.addend)
                yield Definition(index, write.register), VariableAddress(variable, start)

    def _in_debug_build(self) -> Iterator[tuple[Definition, VariableAddress]]:
        """Yield the instructions for the PTX statements that take the address of a local or a constant variable.

        An unoptimized build begins each such statement with the instruction that gives the low word.
        """
        statements = ptx_functions.statements_at(self._kernel)
        instructions = self._facts.code.instructions
        in_frames: dict[tuple[int, int], BoundedVariable] = {}
        for each in sorted(self._variables, key=lambda variable: variable.size):  # Of two in one place, the larger.
            in_frames[each.function.start, each.place] = each
        functions = {0, *self._facts.code.functions}
        function = frame = None
        for index, instruction in enumerate(instructions):
            if instruction.address in functions:
                function, frame = index, None
            write = self._first_write(index)
            if not write or function is None or not statements.get(instruction.address):
                continue
            text = str(statements[instruction.address])
            definition = Definition(index, write.register)
            if _FRAME_START.fullmatch(text):
                frame = self._stack_offset(range(function, index + 1))
            elif (slot := _FRAME_SLOT.fullmatch(text)) and frame is not None:
                variable = in_frames.get((instructions[function].address, frame + int(slot[1])))
                if variable and variable.space is Space.LOCAL and _split_sum(write.value)[1] == int(slot[1]):
                    yield definition, VariableAddress(variable, None)
            elif (symbol := _SYMBOL.fullmatch(text)) and (variable := self._in_module.get(demangle(symbol[1]))):
                is_generic_alike = self._kernel.arch.independent_threads  # Earlier, `cvta` changes the low word.
                if variable.space is Space.CONSTANT and write.value is _offset_in_bank(variable) and is_generic_alike:
                    yield definition, VariableAddress(variable, write.value)

    def _stack_offset(self, prologue: Sequence[int]) -> int | None:
        """Return what a prologue's last instruction computes, relative to the stack pointer at the function's call."""
        writes = [write for index in prologue if (write := self._first_write(index))]
        # The offsets in debug information leave out the rounding that aligns a frame.
        moves = [write for write in writes[:-1] if write.register == STACK_POINTER and write.value.op is not ops.AND]
        sums = [_split_sum(write.value) for write in (*moves, writes[-1])]
        sums = list(itertools.dropwhile(lambda each: each[0].op is ops.CONSTANT_WORD and not each[1], sums))
        is_plain = sums and all(base is register_leaf(STACK_POINTER) for base, _ in sums)
        return sum(added for _, added in sums) if is_plain else None

    def _first_write(self, index: int) -> Write | None:
        effects = self._meanings[index].effects if index in self._meanings else ()
        return next((each for each in effects if isinstance(each, Write) and each.register.file in ("R", "UR")), None)

    def of_constant_loads(self) -> dict[int, frozenset[VariableAddress]]:
        """Return the variables that each indexed load from the bank of `__constant__` variables may be meant for.

        Optimized code folds such a variable's address into its offsets, so this comes from the PTX, if that was kept.
        """
        loads = indexed_constant_loads(self._meanings)
        if not loads or not (lines := self._kernel.read_ptx_lines()):
            return {}
        module = ptx_functions.module(lines.text)
        own = next(module.reached_from(self._kernel.name), PtxFunction([], {}))
        names = {symbol: demangle(symbol) for symbol in _CONSTANT_DECLARATION.findall(module.text)}
        counts = Counter(names.values())  # Static variables in two scopes of a function may have one name.
        constants = {
            s: self._in_module[name] for s, name in names.items() if counts[name] == 1 and name in self._in_module
        }
        return {
            index: frozenset(VariableAddress(constants[each], _offset_in_bank(constants[each])) for each in symbols)
            for index, symbols in shared_variables.intended_symbols(own, constants, self._constant_statements()).items()
            if index in loads
        }

    def _constant_statements(self) -> dict[int, PtxStatement]:
        """Return the `ld.const` that each instruction comes from, for those that come from one."""
        statements = ptx_functions.covering_statements(self._kernel)
        return {index: each for index, each in statements.items() if each.opcode.startswith("ld.const")}


def indexed_constant_loads(meanings: Mapping[int, Semantics]) -> set[int]:
    """Return the instructions that load from the bank of `__constant__` variables at a computed offset."""
    bank = constant(U32, USER_CONSTANT_BANK)
    accesses = ((index, each.access) for index, meaning in meanings.items() for each in meaning.accesses)
    return {index for index, access in accesses if access.space is Space.CONSTANT and access.high is bank}


def _offset_in_bank(variable: BoundedVariable) -> Node:
    return constant(U32, variable.place)


def _split_sum(node: Node) -> tuple[Node, int]:
    """Split a word into a base and the signed constant that is added to it."""
    is_sum = node.op is ops.ADD and node.args[1].op is ops.CONSTANT
    return (node.args[0], signed(U32.bits, node.args[1].detail)) if is_sum else (node, 0)
