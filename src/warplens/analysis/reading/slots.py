"""Name the values in the constant banks: parameters, `__constant__` variables and what the driver fills in."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from warplens.ir import ops
from warplens.ir import types as ir_types
from warplens.ir.nodes import Node, constant
from warplens.ir.rules import make
from warplens.ir.types import F32, F64, U32, U64, integer
from warplens.ir.variables import IrVariable
from warplens.program.addresses import RUNTIME_FUNCTIONS, USER_CONSTANT_BANK, WINDOW_BITS, Window
from warplens.program.module import KernelInfo
from warplens.program.types import ArrayType, Pointer, Scalar, Struct, Type, c_name
from warplens.readers.names import demangle

_WORD = Scalar("i32")
_LATE = 1 << 30
_LITERAL_BANK = 2
_ADDRESS_BANK = 4
_BANKS = {
    _LITERAL_BANK: "a constant that the compiler made",
    USER_CONSTANT_BANK: "part of a `__constant__` variable",
    _ADDRESS_BANK: "the address of a variable or a function",
}
_FERMI_STACK = (1, 0x100)


def _axes(name: str, meaning: str, type: Type = _WORD) -> list[tuple[str, Type, str]]:
    return [(f"{name}.{axis}", type, f"{meaning}, in {axis}") for axis in "xyz"]


DRIVER_SLOTS: dict[str, list[tuple[str, Type, str]]] = {
    "block_size": _axes("blockDim", "the threads in a block"),
    "grid_size": _axes("gridDim", "the blocks in the grid"),
    "stack_top": [("stack_top", _WORD, "the stack pointer that a thread starts with; it is kept in R1")],
    "shared_window": [("shared_window", Pointer(), "where shared memory is among generic addresses")],
    "local_window": [("local_window", Pointer(), "where local memory is among generic addresses")],
    "shared_window32": [("shared_window", _WORD, "where shared memory is among generic addresses")],
    "local_window32": [("local_window", _WORD, "where local memory is among generic addresses")],
    "window32_high_words": [
        (f"{space}_window_high", _WORD, f"the high word of {space} memory's generic address")
        for space in ("shared", "local")
    ],
    "driver_constants": [("bank0_window", Pointer(), "where this constant bank is among generic addresses")],
    "parameters": [("parameters_window", Pointer(), "where the parameters are among generic addresses")],
    "user_constants": [("constant_window", Pointer(), "where `__constant__` variables are among generic addresses")],
    "grid_workspace": [
        (f"grid_workspace_{half}", _WORD, f"the {half} word of the address that a grid synchronizes through")
        for half in ("high", "low")
    ],
    "grid_id": [("grid_id", Scalar("i64"), "the number of this launch")],
    "dynamic_shared": [("dynamic_shared_bytes", _WORD, "the size of a block's dynamic shared memory")],
    "reserved_shared": [("reserved_shared_bytes", _WORD, "the shared memory that the system takes from a block")],
    "reserved_range": [
        (f"reserved_shared_{end}", _WORD, f"the {end} of the shared memory that cooperative groups use")
        for end in ("end", "start")
    ],
    "all_shared": [("shared_bytes", _WORD, "the size of all of a block's shared memory")],
    "memory_descriptor": [
        ("memory_descriptor", Scalar("i64"), "the cache policy for global accesses, as in `desc[UR4]`")
    ],
    "multiprocessors": [("multiprocessors", _WORD, "the number of SMs")],
    "clock_retries": [("clock_retries", _WORD, "how often to try reading both words of the clock")],
    "has_clusters": [("has_clusters", _WORD, "whether the launch has clusters")],
    "cluster_size": _axes("clusterDim", "the blocks in a cluster"),
    "cluster_size_inverse": _axes("clusterDimInverse", "1 over the blocks in a cluster", Scalar("f32")),
    "cluster_count": _axes("clusterGridDim", "the clusters in the grid"),
    "cluster_blocks": [("cluster_blocks", _WORD, "the blocks in a cluster")],
}


class ConstantSlot(NamedTuple):
    """A named value in a constant bank. If `type` is None, it is one word of something whose type is unknown."""

    bank: int
    offset: int
    name: str
    type: Type | None
    meaning: str

    @property
    def size(self) -> int:
        return self.type.size if self.type else 4

    @property
    def place(self) -> str:
        """The slot's operand as a listing prints it, such as `c[0x0][0x210]`."""
        return _place(self.bank, self.offset)

    @property
    def description(self) -> str:
        is_named = self.name != self.place and not self.meaning.endswith(f" {self.name}`")
        return f"`{self.name}`: {self.meaning}" if is_named else self.meaning


def _place(bank: int, offset: int) -> str:
    return f"c[{bank:#x}][{offset:#x}]"


def identifier(name: str) -> str:
    """Reduce a C++ name to a plain identifier, without its namespaces, template arguments and parameters."""
    plain = re.split(r"[<(]", demangle(name).replace("(anonymous namespace)", ""))[0].rpartition("::")[2]
    return re.sub(r"\W+", "_", plain).strip("_")[-60:] or "unnamed"


class ConstantSlots:
    """Looks up what one kernel's constant banks hold."""

    def __init__(self, kernel: KernelInfo) -> None:
        self._kernel = kernel
        self._variables: dict[ConstantSlot, Node] = {}
        self._driver: dict[int, ConstantSlot] = {}
        for key, offset in kernel.arch.driver_slots.items():
            for name, type, meaning in DRIVER_SLOTS[key]:
                self._driver |= dict.fromkeys(
                    range(offset, offset + type.size), ConstantSlot(0, offset, name, type, meaning)
                )
                offset += type.size
        self._banks = {**(kernel.data.banks if kernel.data else {}), **kernel.banks}

    def parameter_name(self, index: int) -> str:
        return self._kernel.parameter_name(index) or f"arg{index}"

    def within(self, bank: int, offset: int) -> list[ConstantSlot]:
        """Return the slots that overlap the word at an offset. There is always at least one."""
        kernel = self._kernel
        if bank == 0 and offset >= kernel.parameter_base:
            return list(self._parameters(offset)) or [self._unknown_parameter(offset)]
        if bank == 0:
            meaning = "something that the driver fills in, whose meaning is not known"
            return [self._driver.get(offset) or ConstantSlot(0, offset, _place(0, offset), None, meaning)]
        if kernel.arch.number < 30:
            [(name, type, meaning)] = DRIVER_SLOTS["stack_top"]
            known = [ConstantSlot(bank, offset, name, type, meaning)] if (bank, offset) == _FERMI_STACK else []
        else:
            known = list(self._constant_variable(offset) if bank == USER_CONSTANT_BANK else self._address(bank, offset))
        usual = _BANKS.get(bank) if kernel.arch.number >= 30 else None
        return known[:1] or [
            ConstantSlot(bank, offset, _place(bank, offset), None, usual or f"a word of constant bank {bank}")
        ]

    def _unknown_parameter(self, offset: int) -> ConstantSlot:
        distance = offset - self._kernel.parameter_base
        return ConstantSlot(
            0, offset, f"arg_{distance:#x}", None, f"the kernel's parameters, from byte {distance} of them"
        )

    def _parameters(self, offset: int) -> Iterator[ConstantSlot]:
        """Yield the parameters, or the parts of them, that overlap the word at an offset in bank 0."""
        kernel = self._kernel
        for index, parameter in enumerate(kernel.parameters or ()):
            start = kernel.parameter_base + parameter.offset
            if start < offset + 4 and offset < start + parameter.size:
                type = kernel.parameter_type(index)
                name = self.parameter_name(index)
                meaning = f"parameter {index}"
                if type and not (isinstance(type, Scalar) and type.name[0] == "b" and not type.is_float):
                    meaning += f", `{c_name(type)} {name}`"
                if type is None and parameter.size in (1, 2, 8):
                    type = Scalar(f"b{8 * parameter.size}")
                if type is None and parameter.size == 4:
                    yield ConstantSlot(0, start, name, None, meaning)
                else:
                    yield from _parts(ConstantSlot(0, start, name, type, meaning), offset)

    def _constant_variable(self, offset: int) -> Iterator[ConstantSlot]:
        for name, variable in self._kernel.data.variables.items() if self._kernel.data else ():
            distance = offset - variable.offset
            if variable.window == Window.USER_CONSTANTS and 0 <= distance < variable.size:
                part = identifier(name) + (f"_{distance:#x}" if variable.size > 4 else "")
                yield ConstantSlot(
                    USER_CONSTANT_BANK, offset, part, None, f"`__constant__ {name}`, from byte {distance}"
                )

    def _address(self, bank: int, offset: int) -> Iterator[ConstantSlot]:
        """Yield a slot for the variable or function whose address is stored at an offset, if it is known."""
        if bank != _ADDRESS_BANK or bank not in self._banks:
            return
        start = offset & ~7
        address = int.from_bytes(self._banks[bank].data[start : start + 8], "little")
        variables = self._kernel.data.variables if self._kernel.data else {}
        named = {name: variable.window << WINDOW_BITS | variable.offset for name, variable in variables.items()}
        for name, place in (named | RUNTIME_FUNCTIONS).items():
            if place == address:
                yield ConstantSlot(bank, start, f"address_of_{identifier(name)}", Pointer(), f"the address of `{name}`")

    def word(self, bank: int, offset: int) -> Node:
        """Return the value of a constant word, as an expression over the slots' variables."""
        segment = self._banks.get(bank)
        if bank == _LITERAL_BANK and self._kernel.arch.number >= 30 and segment and offset + 4 <= len(segment.data):
            return constant(U32, int.from_bytes(segment.data[offset : offset + 4], "little"))
        word = constant(U32, 0)
        for slot in self.within(bank, offset):
            value = self._variable(slot)
            value = make(ops.BITCAST, value.type.raw, value)
            if value.type is U64:
                return make(ops.TRUNC if offset == slot.offset else ops.HIGH, U32, value)
            value = value if value.type is U32 else make(ops.ZEXT, U32, value)
            word = make(ops.OR, U32, word, make(ops.SHL, U32, value, constant(U32, 8 * (slot.offset - offset))))
        return word

    def _variable(self, slot: ConstantSlot) -> Node:
        """Return the variable that stands for a slot."""
        if slot not in self._variables:
            variable = IrVariable(slot.name, is_raw=slot.type is None, rank=_LATE)
            variable.natural = slot.name.startswith(("blockDim", "gridDim"))
            variable.unsigned = isinstance(slot.type, Scalar) and slot.type.name[0] == "u"
            if isinstance(slot.type, Pointer):
                variable.pointer = True
                variable.element = _element(slot.type.target)
                variable.has_unsigned_elements = (
                    isinstance(slot.type.target, Scalar) and slot.type.target.name[0] == "u"
                )
            self._variables[slot] = variable.node(_element(slot.type) or integer(8 * slot.size))
            if slot.type is None and slot.offset % 8 == 0:
                following = self.within(slot.bank, slot.offset + 4)[0]
                is_alike = following.type is None and re.sub(r"0x\w+", "", following.name) == re.sub(
                    r"0x\w+", "", slot.name
                )
                variable.high = self._variable(following) if is_alike else None
        return self._variables[slot]


def _element(type: Type | None) -> ir_types.Type | None:
    """Return the IR type for a C type, or None if it has no exact one, as with narrow signed and float types."""
    if not isinstance(type, Scalar) or type.size > 8:
        return None
    if type.is_float:
        return {"f32": F32, "f64": F64}.get(type.name)
    return integer(8 * type.size) if type.size >= 4 or type.name[0] == "u" else None


def _parts(whole: ConstantSlot, offset: int) -> Iterator[ConstantSlot]:
    """Yield the numbers and pointers inside a value that overlap the word at an offset."""
    type = whole.type
    if isinstance(type, Struct):
        inner = [(f"{whole.name}.{field.name}", field.offset, field.type) for field in type.fields]
    elif isinstance(type, ArrayType) and type.element.size:
        size = type.element.size
        indices = range(max(offset - whole.offset, 0) // size, min((offset + 3 - whole.offset) // size + 1, type.count))
        inner = [(f"{whole.name}[{index}]", index * size, type.element) for index in indices]
    elif isinstance(type, Scalar | Pointer) and type.size <= 8 and whole.offset % type.size == 0:
        yield whole
        return
    else:
        start = max(offset, whole.offset)
        small = Scalar("b8") if start % 2 else Scalar("b16") if start % 4 else None
        yield whole._replace(offset=start, name=f"{whole.name}_{start - whole.offset:#x}", type=small)
        return
    for name, distance, part in inner:
        start = whole.offset + distance
        if start < offset + 4 and offset < start + part.size:
            yield from _parts(whole._replace(offset=start, name=name, type=part), offset)
