"""The operand layer: guards, signs, constant banks and uniform registers, handled once for every definition."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from warplens.ir import ops, warp
from warplens.ir.effects import Action, Branch, Call, Control, Effect, Semantics, Token, Write
from warplens.ir.nodes import leaf, register_leaf
from warplens.ir.routines import Routine
from warplens.ir.types import BOOL, F64, U32, Type
from warplens.ir.values import TRUE, Value, from_bits, high_word, low_word, number, pair
from warplens.native.decorators import NativeFunction
from warplens.program.addresses import CONSTANT_BANK_BYTES, CONSTANT_BANKS
from warplens.program.arch import Arch
from warplens.program.instruction import Instruction
from warplens.program.operands import (
    FILE_SIZES,
    PREDICATE_FILES,
    ZERO,
    Immediate,
    Label,
    Memory,
    Name,
    Operand,
    Register,
    RegisterOperand,
)

_T = TypeVar("_T")
_SHORT_BITS = 20


class NotModelled(Exception):
    """Raised by a definition that meets a form it does not know."""


class OperandSlot:
    """An operand, with the signs and suffixes that the definition has not consumed yet."""

    def __init__(self, operand: Operand, position: int) -> None:
        self.operand = operand
        self.position = position
        self.register = operand.register if isinstance(operand, RegisterOperand) else None
        self.used = False
        self.role = ""
        self.registers: list[Register] = []
        """The consecutive registers that the operand has been read or written as."""
        self.suffixes = list(operand.suffixes)
        marks = (("-", operand.negated), ("~", operand.inverted), ("|", operand.absolute))
        self.signs = [mark for mark, present in marks if present]

    def take_sign(self, mark: str) -> bool:
        """Consume the mark `-`, `~` or `|`, and return whether the operand had it."""
        return _take(self.signs, (mark,)) is not None

    def take_suffix(self, *names: str) -> str | None:
        """Consume and return the first suffix that is among `names`, if there is one."""
        return _take(self.suffixes, names)

    @property
    def is_predicate(self) -> bool:
        return self.register is not None and self.register.file in PREDICATE_FILES

    @property
    def is_discarded(self) -> bool:
        """Whether a result that is written here goes nowhere."""
        return self.register is not None and self.register.number == ZERO

    @property
    def is_literal(self) -> bool:
        return isinstance(self.operand, Immediate)

    def refuse(self, expected: str) -> NotModelled:
        """Make the error that says which form of this operand is modelled."""
        return NotModelled(f"operand {self.position + 1} is modelled only as {expected}")


def _take(items: list[str], wanted: Collection[str]) -> str | None:
    for item in items:
        if item in wanted:
            items.remove(item)
            return item
    return None


class Operation:
    """One instruction, as its definition sees it.

    Any modifier or operand that is left unconsumed is refused by name.
    """

    def __init__(self, instruction: Instruction, arch: Arch) -> None:
        form = instruction.form
        self.arch = arch
        self.opcode = form.opcode
        self.slots = [OperandSlot(operand, position) for position, operand in enumerate(form.operands)]
        self.effects: list[Effect] = []
        self.depends_on_address = False
        self._address = instruction.address
        self._all_slots = list(self.slots)
        self._all_modifiers = form.modifiers
        self._modifiers = list(form.modifiers)
        self._reads: dict[Register, None] = {}
        self._constants: list[tuple[int, int]] = []
        self._carries_in: list[Register] = []
        self._carries_out: list[Register] = []
        self._tuples: dict[tuple[Register, int], None] = {}
        self._wide_operands: dict[OperandSlot, None] = {}
        self.guard = self._own_guard = self.predicate(OperandSlot(form.guard, -1)) if form.guard else TRUE

    @property
    def executing(self) -> Value:
        """True in the active lanes whose guard holds."""
        return warp.ACTIVE & self.guard

    @property
    def leader(self) -> Value:
        """True only in the lowest executing lane, for something that a warp does once."""
        return warp.first(warp.LANE, self.executing) == warp.LANE

    @property
    def address(self) -> int:
        """The instruction's address. Reading it stops the semantics from being shared with other addresses."""
        self.depends_on_address = True
        return self._address

    def has(self, *modifiers: str) -> bool:
        """Consume one of these modifiers, and return whether there was one."""
        return self.which(*modifiers) is not None

    def mentions(self, *modifiers: str) -> bool:
        """Whether the instruction has one of these modifiers, consumed or not. Nothing is consumed."""
        return any(modifier in modifiers for modifier in self._all_modifiers)

    def which(self, *modifiers: str) -> str | None:
        """Consume and return the first of the instruction's modifiers that is among these."""
        return _take(self._modifiers, modifiers)

    def choose(self, options: Mapping[str, _T], default: _T | None = None) -> _T:
        """Consume a modifier that is a key of `options`, and return its value.

        Without a default, one must be present.
        """
        if (modifier := _take(self._modifiers, options)) is not None:
            return options[modifier]
        if default is None:
            raise NotModelled(f"{self.opcode} is modelled only with one of .{' .'.join(options)}")
        return default

    def allow(self, *modifiers: str) -> None:
        """Accept modifiers that change no result, such as cache hints."""
        self._modifiers = [modifier for modifier in self._modifiers if modifier not in modifiers]

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, which: int | OperandSlot) -> OperandSlot:
        if isinstance(which, OperandSlot):
            return which
        if not -len(self.slots) <= which < len(self.slots):
            raise NotModelled(f"{self.opcode} is not modelled with {len(self._all_slots)} operands")
        return self.slots[which]

    def take_predicates(self, at: int, most: int = 2) -> list[OperandSlot]:
        """Remove and return the optional predicates at a position, so that the other operands have fixed positions."""
        taken: list[OperandSlot] = []
        while len(taken) < most and at < len(self.slots) and self.slots[at].is_predicate:
            taken.append(self.slots.pop(at))
        return taken

    def take(self, at: int, role: str = "") -> OperandSlot:
        """Remove and return an operand that only some forms have. `role` is as for `describe`."""
        slot = self[at]
        slot.role = role
        self.slots.remove(slot)
        return slot

    def describe(self, roles: Mapping[int | OperandSlot, str]) -> None:
        """Say what some operands are for, where the instruction's formula can't show that. This is for `explain`."""
        for which, role in roles.items():
            self[which].role = role

    @property
    def all_slots(self) -> Sequence[OperandSlot]:
        """All the operands in their order, with those that have been taken."""
        return self._all_slots

    def discard(self, outputs: Sequence[OperandSlot]) -> None:
        """Accept results that are not modelled, provided that they are thrown away."""
        for slot in outputs:
            if not slot.is_discarded:
                raise slot.refuse("PT")
            slot.used = True

    def read(self, which: int | OperandSlot, type: Type) -> Value:
        """Read an operand, with its `-`, `~` and `| |` applied. A 64-bit type reads a pair of registers."""
        slot = self[which]
        value = self.read_plain(slot, type)
        if slot.take_sign("|"):
            value = abs(value)
        if not type.floating and slot.take_sign("~"):
            value = ~value
        return -value if slot.take_sign("-") else value

    def read_plain(self, which: int | OperandSlot, type: Type) -> Value:
        """Read an operand's bits, and leave its signs to the caller."""
        slot = self[which]
        if isinstance(slot.operand, Immediate):
            slot.used = True
            self._wide_operands[slot] = None
            return self._literal(slot, slot.operand, type)
        if isinstance(slot.operand, Label):
            return number(type, self.target(slot))
        if type.bits == 64:
            low, high = self.read_words(slot, 2)
            return pair(low, high, type)
        return self.read_words(slot, 1)[0].to(type.raw).view(type)

    def require_exact(self, which: int) -> None:
        """Refuse a NaN literal whose bits are unknown, for an instruction that passes those bits on.

        Listings print every NaN alike.
        """
        literal = self[which].operand
        if isinstance(literal, Immediate) and literal.bits is None and "NAN" in literal.text:
            raise NotModelled("the bits of this NaN are only in the encoding, which the listing leaves out")

    def read_words(self, which: int | OperandSlot, count: int) -> list[Value]:
        """Read `count` consecutive words of a register or constant operand."""
        slot = self[which]
        slot.used = True
        operand = slot.operand
        if isinstance(operand, Memory) and operand.bank is not None and not operand.terms:
            self._wide_operands[slot] = None
            if operand.offset % 4 and count == 1 and self.arch.number < 70:
                return [self.constant(operand.bank, operand.offset & ~3) >> operand.offset % 4 * 8]
            return [self.constant(operand.bank, operand.offset + 4 * i) for i in range(count)]
        if isinstance(operand, Name):
            raise NotModelled(f"{operand.text} is not defined in this input")
        if slot.register is None or slot.is_predicate:
            raise slot.refuse("a register or a constant")
        slot.registers = self.tuple_at(slot.register, count)
        return [self.get(register) for register in slot.registers]

    def tuple_at(self, first: Register, count: int) -> list[Register]:
        """Return the registers of a multi-word operand, and record it for the check of its alignment."""
        if count > 1 and first.number != ZERO:
            self._tuples[first, count] = None
        return [first.following(distance) for distance in range(count)]

    def predicate(self, which: int | OperandSlot) -> Value:
        """Read a predicate operand, with its `!` applied."""
        slot = self[which]
        if slot.register is None or not slot.is_predicate:
            raise slot.refuse("a predicate")
        slot.used = True
        value = self.get(slot.register)
        return ~value if slot.take_sign("~") else value

    def second_guard(self, slot: OperandSlot) -> Value:
        """Read a predicate operand that, like the guard, decides which lanes count as executing."""
        test = self.predicate(slot)
        self._own_guard &= test
        return test

    def immediate(self, which: int | OperandSlot) -> int:
        """Read an operand that must be a literal, and return its bits."""
        slot = self[which]
        bits = self.read_plain(slot, U32).known if slot.is_literal else None
        if bits is None:
            raise slot.refuse("a number")
        self.mark_short(slot)
        return bits

    def mark_short(self, slot: OperandSlot) -> None:
        """Record that an immediate does not occupy the encoding's only wide field."""
        self._wide_operands.pop(slot, None)

    def name(self, which: int | OperandSlot) -> str:
        """Read an operand that must be a plain word, such as a special register's name."""
        slot = self[which]
        if not isinstance(slot.operand, Name):
            raise slot.refuse("a name")
        slot.used = True
        return slot.operand.text

    def target(self, which: int | OperandSlot) -> int:
        """Read an operand that must be a code address."""
        slot = self[which]
        if isinstance(slot.operand, Name):
            raise NotModelled(f"{slot.operand.text} is not defined in this input")
        if isinstance(slot.operand, Label):
            slot.used = True
            return slot.operand.address
        if not isinstance(slot.operand, Immediate) or slot.operand.bits is None:
            raise slot.refuse("an address")
        slot.used = True
        return slot.operand.bits

    def constant(self, bank: int, offset: int) -> Value:
        """Read an aligned word of a constant bank."""
        if -CONSTANT_BANK_BYTES // 2 <= offset < 0:  # Listings print the offset's 16 bits with a sign.
            offset += CONSTANT_BANK_BYTES
        if offset % 4 or not 0 <= offset < CONSTANT_BANK_BYTES or bank >= CONSTANT_BANKS:
            raise NotModelled(f"c[{bank:#x}][{offset:#x}] is not an aligned word of a constant bank")
        self._constants.append((bank, offset))
        return warp.constant_word(bank, offset)

    def get(self, register: Register) -> Value:
        """Read a register, whether or not an operand names it."""
        type = BOOL if register.file in PREDICATE_FILES else U32
        if register.number == ZERO:
            return number(type, type is BOOL)
        self._reads[_checked(register)] = None
        return Value(register_leaf(register), type)

    def carry_in(self, source: int | OperandSlot | Register) -> Value:
        """Read a predicate or flag that holds an earlier instruction's carry."""
        register = source if isinstance(source, Register) else self[source].register
        if register and register.number != ZERO:
            self._carries_in.append(register)
        return self.get(source) if isinstance(source, Register) else self.predicate(source)

    def write(self, which: int | OperandSlot, value: Value) -> None:
        """Set the destination. A 64-bit value fills a pair of registers, and a narrow one is extended by its type."""
        if value.type.bits == 64:
            self.write_words(which, [low_word(value), high_word(value)])
        elif value.type is BOOL:
            self.write_words(which, [value])
        else:
            self.write_words(which, [(value.raw if value.type.floating else value).to(U32)])

    def write_words(self, which: int | OperandSlot, words: Sequence[Value]) -> None:
        """Write consecutive registers, starting at the one that an operand names."""
        slot = self[which]
        is_test = words[0].type is BOOL
        if slot.register is None or slot.is_predicate != is_test:
            raise slot.refuse("a predicate" if is_test else "a register")
        slot.used = True
        slot.registers = self.tuple_at(slot.register, len(words))
        for register, word in zip(slot.registers, words, strict=True):
            self.set(register, word)

    def set(self, register: Register, value: Value) -> None:
        """Write a register under the instruction's guard, whether or not an operand names it."""
        if register.number == ZERO:
            return
        when = self.guard
        if register.is_uniform:
            if not value.node.uniform:
                raise NotModelled(f"{register} holds one value for the warp, and this result differs by lane")
            when = when if when.node.uniform else warp.ballot(self.executing) != 0
        self.effects.append(Write(_checked(register), value.node, when.node))

    def carry_out(self, destination: OperandSlot | Register, carry: Value) -> None:
        """Write a carry to a predicate or flag."""
        register = destination if isinstance(destination, Register) else destination.register
        if register and register.number != ZERO:
            self._carries_out.append(register)
        if isinstance(destination, Register):
            self.set(destination, carry)
        else:
            self.write(destination, carry)

    def call(
        self,
        routine: Routine | NativeFunction,
        *scalars: Value | int,
        operands: Sequence[Value] = (),
        results: int = 0,
        when: Value = TRUE,
        **kind: Any,
    ) -> list[Value]:
        """Emit a call of a routine or a native function, and return its results.

        `kind` has further fields of the `Call`.
        """
        values = (warp.first(v, self.executing) if isinstance(v, Value) else number(U32, v) for v in scalars)
        leaves = tuple(leaf(ops.LOADED, U32, (len(self.effects), row), uniform=False) for row in range(results))
        rows = tuple(operand.raw.node for operand in operands)
        guard = (self.guard & when).node
        self.effects.append(Call(routine, guard, tuple(v.node for v in values), rows, leaves, **kind))
        return [Value(node, U32) for node in leaves]

    def branch(self, target: int, when: Value = TRUE, is_call: bool = False, guarded: bool = True) -> None:
        """Emit a direct branch. Unless it is `guarded`, only `when` decides which lanes take it."""
        self.effects.append(Branch(target, (self.guard & when if guarded else when).node, is_call))

    def control(
        self,
        action: Action,
        *scalars: Value | int,
        when: Value = TRUE,
        per_lane: Value | None = None,
        target: int | None = None,
    ) -> None:
        """Emit a change of control. Each of the `scalars` is taken from the lowest executing lane."""
        values = (warp.first(v, self.executing) if isinstance(v, Value) else number(U32, v) for v in scalars)
        lanes = per_lane.node if per_lane is not None else None
        self.effects.append(Control(action, (self.guard & when).node, tuple(v.node for v in values), lanes, target))

    def finish(self) -> Semantics:
        """Refuse anything that the definition left unconsumed, and return the instruction's semantics."""
        # Fermi and Kepler let any instruction end with a SYNC.
        if self.arch.number < 50 and self.has("S"):
            self.control(Action.POP, Token.SYNC)
        if self._modifiers:
            raise NotModelled(f"the modifier .{self._modifiers[0]} of {self.opcode} is not modelled")
        for slot in self._all_slots:
            if not slot.used:
                raise NotModelled(f"{self.opcode} is not modelled with {len(self._all_slots)} operands")
            if leftover := [*(f".{suffix}" for suffix in slot.suffixes), *slot.signs]:
                raise NotModelled(f"`{leftover[0]}` on operand {slot.position + 1} of {self.opcode} is not modelled")
        writes = dict.fromkeys(effect.register for effect in self.effects if isinstance(effect, Write))
        writes |= dict.fromkeys(_checked(r) for e in self.effects if isinstance(e, Call) for r in e.in_place)
        return Semantics(
            self._own_guard.node,
            tuple(self.effects),
            tuple(self._reads),
            tuple(writes),
            tuple(self._constants),
            tuple(self._carries_in),
            tuple(self._carries_out),
            tuple(self._tuples),
            len(self._wide_operands),
        )

    def _literal(self, slot: OperandSlot, literal: Immediate, type: Type) -> Value:
        """Convert a literal to a value of the type that the instruction reads it as."""
        bits = literal.bits
        # Before Volta, only the `32I` opcodes have room for more than 20 bits, and listings may print just those.
        short = self.arch.number < 70 and not self.opcode.endswith("32I") and 0 <= (bits or 0) < 1 << _SHORT_BITS
        if not type.floating:
            if bits is None and not literal.text.lstrip("+-").isdigit():
                raise slot.refuse("an integer")
            return number(
                type, int(literal.text) if bits is None else bits - short * (bits >> _SHORT_BITS - 1 << _SHORT_BITS)
            )
        if bits is None:
            try:
                return number(type, literal_number(literal))
            except OverflowError:
                raise slot.refuse(f"a number in the range of {type}") from None
        return from_bits(type, bits << (max(type.bits - _SHORT_BITS, 0) if short else 32 if type is F64 else 0))


def literal_number(literal: Immediate) -> float:
    """Parse a decimal literal, which may be an infinity or a NaN."""
    if "NAN" in literal.text:
        return math.copysign(math.nan, -1 if literal.text.startswith("-") else 1)
    return float(literal.text)


def _checked(register: Register) -> Register:
    if register.number >= FILE_SIZES[register.file]:
        raise NotModelled(f"there is no register {register}")
    return register
