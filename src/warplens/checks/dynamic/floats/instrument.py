"""The instrument that makes tags follow a kernel's values. It applies after the checker's."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from warplens.analysis.cfg.flow import Flow, Meaning, transfers
from warplens.analysis.dataflow.liveness import bits
from warplens.analysis.facts import Facts
from warplens.checks.dynamic.floats import births, memory, narrowing, products, tensor_memory
from warplens.checks.dynamic.floats.library_code import LibraryCode
from warplens.checks.dynamic.floats.operations import FloatOperation, float_results
from warplens.checks.dynamic.floats.range_tests import RangeResult, RangeTests, Witness
from warplens.checks.dynamic.floats.routines import Routines
from warplens.checks.dynamic.floats.selections import Selection, Selections
from warplens.checks.dynamic.floats.state import LINE_SHIFT, MEMORY_HAS_TAGS, TAGS, WITNESS_SLOTS, Arithmetic, FloatWarp
from warplens.checks.dynamic.floats.tags import MEMORY_FLAG, Tags, can_hold_floats
from warplens.checks.dynamic.undefined_registers import ShadowedRegisters
from warplens.ir import ops, warp
from warplens.ir.effects import (
    Access,
    Atomic,
    Call,
    Effect,
    Load,
    RareCall,
    Semantics,
    ShadowWrite,
    Space,
    Store,
    Write,
)
from warplens.ir.nodes import Node, Substitution, leaf, register_leaf, walk
from warplens.ir.rules import remake
from warplens.ir.types import BOOL, U32, U64
from warplens.ir.values import TRUE, Value, high_word, low_word, number, pair, select
from warplens.launch.instruments import Instrument, ScratchBytes, call, rare_call
from warplens.native.records import size_of
from warplens.program.arch import TENSOR_COLUMNS, TENSOR_LANES, WARP_SIZE
from warplens.runtime.state import ScratchOwner

_TAGGED_SPACES = (Space.SHARED, Space.LOCAL, Space.GENERIC)
_MOST_OPERANDS = 3
_ZERO = number(U32, 0)


class FloatInstrument(Instrument):
    """Rewrites a kernel so that it tests each float that it computes, and moves tags along with the bytes."""

    key = "floats"
    scratch_owner = ScratchOwner.FLOATS
    hides_registers = True

    def __init__(self, facts: Callable[[], Facts], has_tensor_memory: bool) -> None:
        self._facts = facts
        self.tensor_bytes = 4 * TENSOR_LANES * TENSOR_COLUMNS * has_tensor_memory

    def scratch_bytes(self, cluster_warps: int, shared_bytes: int, stack_bytes: int) -> ScratchBytes:
        stacks = WARP_SIZE * stack_bytes + memory.SLACK_BYTES
        return ScratchBytes(self.tensor_bytes + shared_bytes + memory.SLACK_BYTES, size_of(FloatWarp) + stacks)

    def apply(self, flow: Flow) -> list[Meaning]:
        analysis = _Analysis(self._facts())
        meanings = list(flow.meanings)
        for pc, (instruction, meaning) in enumerate(zip(flow.code.instructions, flow.meanings, strict=True)):
            index = analysis.facts.code.index_at.get(instruction.address, -1)
            if isinstance(meaning, Semantics):
                meanings[pc] = _TaggedInstruction(analysis, index, meaning).meaning
        return meanings


class _Analysis:
    """Where a kernel's tags can come from, and which registers need them. Instructions are identified by index."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        library = LibraryCode(facts)
        self.routines = Routines(library)
        self.last_steps = Selections(library)
        self.selections: dict[int, Selection] = {}
        self.ranges = RangeTests(library, self.routines.inside).results | dict(narrowing.conversions(library))
        witnesses = dict.fromkeys(each for result in self.ranges.values() for each in result.witnesses)
        self.slots = {each: position % WITNESS_SLOTS for position, each in enumerate(witnesses)}
        self.witnesses: dict[int, list[Witness]] = {}
        for witness in witnesses:
            self.witnesses.setdefault(witness.at, []).append(witness)
        self._lines: dict[object, int] = {}
        sources = {index: bits(result.registers) for index, result in self.routines.returns.items()}
        for index, meaning in facts.semantics.items():
            if index in self.routines.inside:
                continue
            writes = [effect for effect in meaning.effects if isinstance(effect, Write)]
            if (
                (len(writes) == 1 or len(writes) == 2 and all(each.value.op is ops.CONSTANT for each in writes))
                and (index not in self.ranges or self.ranges[index].is_preset)
                and (selection := self.last_steps.selection(index, writes[-1]))
            ):
                self.selections[index] = selection
            loads = (each for each in meaning.accesses if not isinstance(each, Store))
            is_source = any(each.access.space in _TAGGED_SPACES for each in loads) or index in self.selections
            is_source = is_source or any(map(products.multiplies_floats, meaning.effects))
            is_source = is_source or any(map(tensor_memory.is_load, meaning.effects))
            words = float_results(facts.code.instructions[index].form, facts.code.arch).registers
            if is_source or any(word.operations for word in words.values()):
                sources[index] = facts.usages[index].writes
        for index, result in self.ranges.items():
            sources[index] = sources.get(index, 0) | bits([result.register])
        self.registers = ShadowedRegisters(facts, (), sources)

    def site(self, index: int, arithmetic: Arithmetic) -> int:
        """Number an instruction's source line. An instruction that has none counts as a line of its own."""
        line = self._lines.setdefault(self.facts.code.instructions[index].frames or index, len(self._lines))
        return line << LINE_SHIFT | arithmetic


def _words_of(value: Value) -> list[Value]:
    return [low_word(value), high_word(value)] if value.type.bits == 64 else [value.raw.to(U32)]


class _TaggedInstruction:
    """Adds to one instruction's effects, and leaves the result in `meaning`. An added instruction has `index` -1."""

    def __init__(self, analysis: _Analysis, index: int, meaning: Semantics) -> None:
        self._analysis = analysis
        self._index = index
        self._effects: list[Effect] = []
        self._reads = list(meaning.reads)
        self._guard = Value(meaning.guard, BOOL)
        self._tags = Tags(functools.partial(analysis.registers.has_shadow, index))
        self._needed = set(filter(can_hold_floats, analysis.registers.needed_after(index)))
        code = analysis.facts.code
        self._results = float_results(code.instructions[index].form, code.arch) if index >= 0 else None
        if index in analysis.routines.inside:
            self._return()
            self._effects += meaning.effects
        else:
            self._call()
            self._keep_witnesses()
            if transfers(meaning) and (result := analysis.ranges.get(index)):
                self._skip_function(result)
            for effect in meaning.effects:
                self._follow(effect)
            if any(map(tensor_memory.is_change, meaning.effects)):
                self._effects += tensor_memory.flag_update()
            written = {effect.register for effect in meaning.effects if isinstance(effect, Write)}
            by_products = {
                r for e in meaning.effects if isinstance(e, Call) and products.multiplies_floats(e) for r in e.in_place
            }
            for register in sorted(self._needed.intersection(meaning.writes) - written - by_products):
                self._effects.append(Write(register.hidden(TAGS), _ZERO.node, TRUE.node))
        self.meaning = replace(meaning, effects=tuple(self._effects), reads=tuple(dict.fromkeys(self._reads)))

    def _follow(self, effect: Effect) -> None:
        """Add an effect, and after it whatever follows its tags."""
        if isinstance(effect, Call) and products.multiplies_floats(effect):
            site = self._analysis.site(self._index, Arithmetic.MATRIX)
            self._effects += products.instrumented(effect, site, self._tags)
            return
        if isinstance(effect, Call) and (tensor_memory.is_load(effect) or tensor_memory.is_change(effect)):
            site = self._analysis.site(self._index, Arithmetic.MATRIX)
            self._effects += tensor_memory.instrumented(effect, site, self._tags)
            return
        self._effects.append(effect)
        match effect:
            case Write(register) if register in self._needed:
                self._write(effect)
            case Load(access, results):
                self._load(access, results)
            case Store(access, words):
                self._store(access, TRUE, [Value(word, U32) for word in words], [*map(self._tags.of, words)])
            case Atomic() if not effect.access.synchronizes:
                self._atomic(effect)
            case Call(moves=True):
                self._rearrange(effect)

    def _result(self, operation: FloatOperation, word: Value, when: Value) -> Value:
        """Add the test of an operation's result, which is in `word`, and return the tags that it gives that word."""
        operands = operation.operands[:_MOST_OPERANDS]
        self._reads += [each.register for each in operands if each.register]
        layouts = [each.layout for each in operands] + [0] * (_MOST_OPERANDS - len(operands))
        test = rare_call(
            births.on_special,
            self._analysis.site(self._index, operation.arithmetic),
            operation.result.layout,
            *layouts,
            when=when & operation.result.is_special(word),
            operands=[word.node, *(node for each in operands for node in (each.word, self._tags.of(each.word).node))],
            results=1,
            tag=("floats", len(self._effects)),
        )
        self._effects.append(test)
        return Value(test.results[0], U32)

    def _write(self, write: Write) -> None:
        when = Value(write.when, BOOL)
        word = Value(write.value, U32)
        computed = self._results.registers.get(write.register) if self._results else None
        before = len(self._effects)
        tags = self._tags.of(computed.value if computed else write.value)
        for operation in computed.operations if computed else ():
            tags = tags & ~operation.result.mask | self._result(
                self._analysis.last_steps.in_context(self._index, operation), word, when
            )
        selection = self._analysis.selections.get(self._index)
        if selection and write.register == self._analysis.facts.semantics[self._index].writes[-1]:
            is_selected = (word == selection.bits) & (tags == 0) if selection.bits else TRUE
            tags = select(is_selected, self._result(selection.operation, word, when & is_selected), tags)
        old = register_leaf(write.register)
        kept = self._tags.of(old)
        if (result := self._analysis.ranges.get(self._index)) and result.register == write.register:
            if result.is_preset:
                kept = self._out_of_range(result, Value(old, U32), ~when, kept)
                self._reads.append(write.register)
            else:
                tags = self._out_of_range(result, word, when, tags)
        tags = select(when, tags, kept)
        tags = warp.first(tags, warp.ACTIVE) if write.register.is_uniform else tags
        is_move = before == len(self._effects) and all(isinstance(each, Write) for each in self._effects)
        is_move = is_move and all(node.op.scope is ops.LaneScope.LANE for node in walk([tags.node]))
        self._effects.append((ShadowWrite if is_move else Write)(write.register.hidden(TAGS), tags.node, TRUE.node))

    def _keep_witnesses(self) -> None:
        for witness in self._analysis.witnesses.get(self._index, ()):
            word = witness.operand.word
            details = self._analysis.slots[witness], witness.operand.layout
            rows = [word, self._tags.of(word).node]
            self._effects.append(call(births.on_witness, *details, when=self._guard, operands=rows))

    def _out_of_range(self, result: RangeResult, word: Value, when: Value, tags: Value) -> Value:
        """Add the test of a math function's result against its witnesses, and return the tags that it then has."""
        when &= Value(result.when, BOOL)
        when &= word == result.bits if result.bits else result.field.is_special(word)
        site = self._analysis.site(self._index, result.arithmetic)
        slots = [self._analysis.slots[result.witnesses[end]] for end in (0, -1)]
        details = {"operands": [word.node], "results": 1, "tag": ("floats", len(self._effects))}
        test = rare_call(births.on_out_of_range, site, result.field.layout, *slots, when=when, **details)
        self._effects.append(test)
        return select(when, Value(test.results[0], U32), tags)

    def _skip_function(self, result: RangeResult) -> None:
        """Give its tags to the constant with which a branch leaves a math function."""
        word = register_leaf(result.register)
        tags = self._out_of_range(result, Value(word, U32), self._guard, self._tags.of(word))
        self._effects.append(Write(result.register.hidden(TAGS), tags.node, TRUE.node))
        self._reads.append(result.register)

    def _rearrange(self, routine: Call) -> None:
        """Rearrange the tags as a routine rearranges its operands."""
        tags = [self._tags.of(node) for node in routine.operands]
        if any(each.known != 0 for each in tags):
            results = tuple(leaf(ops.LOADED, U32, ("tags", node.detail), uniform=False) for node in routine.results)
            any_tags = warp.ballot(warp.ACTIVE & (functools.reduce(Value.__or__, tags) != 0)) != 0
            when = Value(routine.when, BOOL) & any_tags
            rows = tuple(each.node for each in tags)
            self._effects.append(RareCall(routine.routine, when.node, routine.scalars, rows, results))
            self._tags.define(routine.results, results)

    def _load(self, access: Access, results: Sequence[Node]) -> None:
        if access.space in _TAGGED_SPACES and not access.synchronizes:
            when = Value(access.when, BOOL) & (MEMORY_FLAG != 0)
            place = [access.low, access.high]
            tag = ("floats", len(self._effects))
            tags = rare_call(
                memory.on_load, access.space, access.size, when=when, operands=place, results=len(results), tag=tag
            )
            self._effects.append(tags)
            self._tags.define(results, tags.results)

    def _store(self, access: Access, changes: Value, words: Sequence[Value], tags: Sequence[Value]) -> None:
        """Follow a store, in the lanes where it `changes` memory."""
        when = Value(access.when, BOOL) & changes
        has_tags = when & (functools.reduce(Value.__or__, tags) != 0)
        keeps_tags = access.space in _TAGGED_SPACES
        matters = has_tags | when & (MEMORY_FLAG != 0) if keeps_tags else has_tags
        if matters.known != 0:
            rows = [access.low, access.high, *(each.node for both in zip(words, tags, strict=True) for each in both)]
            self._effects.append(rare_call(memory.on_store, access.space, access.size, when=matters, operands=rows))
        if keeps_tags and has_tags.known != 0:  # The rest of this basic block would not see the call set the flag.
            flag = MEMORY_FLAG | warp.ballot(warp.ACTIVE & has_tags)
            self._effects.append(Write(MEMORY_HAS_TAGS, flag.node, TRUE.node))

    def _atomic(self, atomic: Atomic) -> None:
        """Compute again what each lane has stored, from the old value that it got, and follow that as a store."""
        self._load(atomic.access, atomic.results)
        olds = [Value(node, U32) for node in atomic.results]
        old = pair(olds[0], olds[1]) if atomic.formals[0].type is U64 else olds[0].to(atomic.formals[0].type)
        actual = Substitution(remake)
        actual.known.update(zip(atomic.formals, (old.node, *atomic.operands), strict=True))
        new = Value(actual(atomic.update), old.type)
        words = _words_of(new)
        operations = self._results.updates if self._results else ()
        tags = [_ZERO] * len(words) if operations else _words_of(self._tags.of(new.node))
        for operation in operations:
            operands = tuple(each._replace(word=actual(each.word)) for each in operation.operands)
            tags[-1] |= self._result(operation._replace(operands=operands), words[-1], Value(atomic.access.when, BOOL))
        self._store(atomic.access, new != old, words, tags)

    def _call(self) -> None:
        """If the instruction calls one of the compiler's routines, keep the arguments."""
        if routine := self._analysis.routines.calls.get(self._index):
            words = [register_leaf(register) for register in routine.arguments]
            rows = [node for word in words for node in (word, self._tags.of(word).node)]
            details = self._analysis.site(self._index, routine.arithmetic), len(words)
            self._effects.append(call(births.on_routine_call, *details, when=self._guard, operands=rows))
            self._reads += routine.arguments

    def _return(self) -> None:
        """If the instruction returns from one of the compiler's routines, give the result its tags."""
        if result := self._analysis.routines.returns.get(self._index):
            for register in result.registers:
                word = Value(register_leaf(register), U32)
                when = self._guard & result.field.is_special(word) & (register in result.tops)
                details = {"operands": [word.node], "results": 1, "tag": ("floats", register)}
                test = rare_call(births.on_special_return, result.field.layout, when=when, **details)
                self._effects += [test, Write(register.hidden(TAGS), test.results[0], TRUE.node)]
                self._reads.append(register)
