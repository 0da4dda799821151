"""Emit the interpreter's handlers. Each does one `ir` operation or effect, with the lowering of compiled code.

A bytecode operation is its handler's address followed by its operands, which are numbers or the offsets of *slots*. A
slot holds one value of an instruction: 32 lanes, even if they are equal, or a lane mask for a predicate. A handler
returns the address of the next operation, or else a `Next` for the scheduler.

Each function below that takes a `HandlerBuilder` emits one kind of handler, and its docstring says what that handler
does.
"""

from collections.abc import Callable, Sequence

from warplens.codegen.blocks.fusion import MemoryEffect
from warplens.codegen.exits import DirectJump, Exits, consume_fuel
from warplens.codegen.lowering import accesses
from warplens.codegen.lowering.accesses import STOPPED, WORKER
from warplens.codegen.lowering.operations import scalar_type
from warplens.codegen.lowering.values import WARP, Lowering
from warplens.codegen.lowering.vectors import WORDS, warp_vector
from warplens.ir import ops
from warplens.ir.effects import Action
from warplens.ir.nodes import Node, leaf
from warplens.ir.types import BOOL, U32, U64, Type
from warplens.native.host import Host
from warplens.native.records import offset_of, size_of
from warplens.native.writer import FunctionWriter
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import BYTECODE_COLUMN, CODE_COLUMNS, HostRange, Next, Stop, Warp, WorkerState
from warplens.runtime.stops import stop

SLOT_BYTES = 8 * WARP_SIZE
SLOTS = 512
"""The number of slots. Slot 0 has the current instruction's `pc`, and its position in its basic block."""
_OPERATION = "%operation"
_PARAMETERS = (f"ptr {WARP}", "ptr %slots", f"ptr {_OPERATION}")


def parameter(position: int, type: Type, uniform: bool = False) -> Node:
    """Return a leaf that stands for a value which a handler loads from a slot or stores in one."""
    return leaf(ops.LOADED, type, ("slot", position), uniform)


def interpreter(name: str) -> FunctionWriter:
    """Emit the dispatch loop, which the scheduler calls in place of a region's compiled function."""
    out = FunctionWriter(name, "i64", [f"ptr {WARP}"])
    slots = out.variable(f"<{SLOTS * SLOT_BYTES // 8} x i64>")
    row = out.value(f"mul i64 {out.field('i64', WARP, Warp, 'pc')}, {8 * CODE_COLUMNS}")
    first = out.load("i64", out.at(out.field("ptr", WARP, Warp, "code"), row), 8 * BYTECODE_COLUMN)
    out.jump("again")
    out.start("again")
    address = out.value(f"phi i64 [{first}, %entry], [%next, %again]")
    operation = out.value(f"inttoptr i64 {address} to ptr")
    out.do(f"%next = call i64 {out.load('ptr', operation)}(ptr {WARP}, ptr {slots}, ptr {operation})")
    out.branch(out.value(f"icmp ugt i64 %next, {max(Next).value}"), "again", "end")
    out.start("end")
    out.do("ret i64 %next")
    return out


class HandlerBuilder:
    """Builds one handler. The handler's operands lie in the bytecode in the order in which they are asked for."""

    def __init__(self, name: str, host: Host) -> None:
        out = self.out = FunctionWriter(name, "i64", _PARAMETERS)
        out.do(f"{WORKER} = load ptr, ptr {out.at(WARP, offset_of(Warp, 'worker'))}")
        self.warp = out.value(f"ptrtoint ptr {WARP} to i64")
        self.active = out.field("i32", WARP, Warp, "active")
        self.pc = out.load("i64", "%slots")
        self.values = Lowering(out, host, self.active)
        self._length = 1

    def number(self) -> str:
        """Load the next operand."""
        self._length += 1
        return self.out.load("i64", _OPERATION, 8 * (self._length - 1))

    def slot(self) -> str:
        """Return a pointer to the slot that the next operand names."""
        return self.out.at("%slots", self.number())

    def register(self) -> str:
        """Return a pointer to the register that the next operand names.

        Hidden registers have negative offsets, but a negative word in bytecode names a handler. So the offset is
        encoded in 32 bits, and sign-extended here.
        """
        return self.out.at(WARP, self.out.value(f"sext i32 {self.out.narrow(self.number())} to i64"))

    def lanes(self) -> str:
        """Return the mask of the active lanes in which the predicate in the next slot holds."""
        return self.out.value(f"and i32 {self.active}, {self.out.load('i32', self.slot())}")

    def load_argument(self, node: Node) -> None:
        """Define `node` as the value in the next slot."""
        element = scalar_type(node.type)
        if node.type is BOOL:
            self.values.define_predicate(node, self.out.load("i32", self.slot()))
        else:
            self.values.define(
                node, self.out.load(element if node.uniform else warp_vector(element), self.slot(), 0, 32)
            )

    def store_result(self, node: Node) -> None:
        """Compute `node`, and store it in the next slot."""
        if node.type is BOOL:
            self.out.store("i32", self.values.mask(node), self.slot())
        else:
            self.out.store(warp_vector(scalar_type(node.type)), self.values.lanes(node), self.slot(), align=32)

    def store_uniform(self, type: Type, value: str) -> None:
        """Store a scalar in all lanes of the next slot."""
        self.values.define(parameter(0, type, uniform=True), value)
        self.store_result(parameter(0, type, uniform=True))

    def exits(self, pc: str) -> Exits:
        """Return the emitter of exits for a basic block that ends at `pc`."""
        return Exits(self.out, self.warp, self.active, pc, self.out.field("i64", WARP, Warp, "fuel"))

    def finish(self) -> FunctionWriter:
        """End the handler by returning the address of the next bytecode operation."""
        out = self.out
        out.do(f"ret i64 {out.value(f'ptrtoint ptr {out.at(_OPERATION, 8 * self._length)} to i64')}")
        out.start(STOPPED)
        out.do(f"ret i64 {Next.END_SLICE.value}")
        return out


HandlerWriter = Callable[..., None]
"""A function that emits a handler. It takes a `HandlerBuilder`, and then the parameters of its kind of handler."""


def operation(builder: HandlerBuilder, node: Node) -> None:
    """Compute one `ir` operation from slots. `node` may also be a leaf that is the same for every instruction."""
    for argument in node.args:
        builder.load_argument(argument)
    builder.store_result(node.detail.inlined(node.args) if node.op is ops.NAMED else node)


def access(builder: HandlerBuilder, effect: MemoryEffect, inputs: Sequence[Node], results: Sequence[Node]) -> None:
    """Carry out a load, a store, an atomic, a fence or a call.

    The operands are its inputs' slots, then its results'.
    """
    for node in inputs:
        builder.load_argument(node)
    accesses.emit(builder.values, builder.pc, effect, results)
    for node in results:
        builder.store_result(node)


def constant(builder: HandlerBuilder, type: Type) -> None:
    """Store a constant in a slot. The operands are its low half, its high half and the slot."""
    out = builder.out
    low = builder.number()
    bits = out.value(f"or i64 {low}, {out.value(f'shl i64 {builder.number()}, 32')}")
    builder.store_uniform(type, bits if type.bits == 64 else out.value(f"trunc i64 {bits} to i{type.bits}"))


def constant_word(builder: HandlerBuilder) -> None:
    """Load a word of a constant bank. The operands are the bank, the offset and the slot."""
    out = builder.out
    bank = out.load(
        "ptr", out.field("ptr", WARP, Warp, "banks"), out.value(f"mul i64 {builder.number()}, {size_of(HostRange)}")
    )
    builder.store_uniform(U32, out.load("i32", bank, builder.number()))


def clock(builder: HandlerBuilder) -> None:
    """Store the warp's clock at the current instruction in a slot."""
    builder.store_uniform(U64, builder.values.clock(builder.out.load("i64", "%slots", 8)))


def read(builder: HandlerBuilder, type: Type, uniform: bool) -> None:
    """Copy a register to a slot. The operands are the register and the slot."""
    out = builder.out
    place = builder.register()
    if uniform:
        word = out.load("i32", place)
        builder.store_uniform(type, out.value(f"icmp ne i32 {word}, 0") if type is BOOL else word)
    else:
        llvm_type = "i32" if type is BOOL else WORDS
        out.store(llvm_type, out.load(llvm_type, place), builder.slot())


def write(builder: HandlerBuilder, type: Type, uniform: bool) -> None:
    """Write a register. The operands are the register, the value's slot, and the slot of the write's predicate."""
    out = builder.out
    place = builder.register()
    value = builder.slot()
    if type is not BOOL and not uniform:
        builder.values.blend_part(out.load(WORDS, value), builder.values.predicate(builder.lanes(), 0), place, 0, 0)
        return
    changing = out.load("i32", builder.slot()) if uniform else builder.lanes()
    old = out.load("i32", place)
    differences = out.value(f"xor i32 {old}, {out.load('i32', value)}")
    out.store("i32", out.value(f"xor i32 {old}, {out.value(f'and i32 {differences}, {changing}')}"), place)


def set_pc(builder: HandlerBuilder) -> None:
    """Store an instruction's `pc` and its position in its basic block in slot 0, for the handlers that follow."""
    for offset in (0, 8):
        builder.out.store("i64", builder.number(), "%slots", offset)


def enter_block(builder: HandlerBuilder) -> None:
    """Charge a basic block to its region's budget. If the budget is used up, stop and ask for compiled code.

    The operands are the distance back to the budget, in words, and the number of instructions in the basic block.
    """
    out = builder.out
    budget = out.at(_OPERATION, out.value(f"mul i64 {builder.number()}, -8"))
    left = out.load("i64", budget)
    spent, going = out.fresh(), out.fresh()
    out.branch(out.value(f"icmp sgt i64 {left}, 0"), going, spent)
    out.start(spent)
    out.call_native(stop, builder.warp, out.field("i64", WARP, Warp, "pc"), Stop.NEEDS_CODE.value, 0, 0)
    out.do(f"ret i64 {Next.GO_ON.value}")
    out.start(going)
    out.store("i64", out.value(f"sub i64 {left}, {builder.number()}"), budget)


def charge(builder: HandlerBuilder) -> None:
    """Take fuel from the warp. The operand is the number of instructions that have run."""
    consume_fuel(builder.out, builder.number())


def refuse(builder: HandlerBuilder) -> None:
    """Stop at an instruction that is not modelled. The operand is its `pc`."""
    builder.exits(builder.number()).refuse()
    builder.out.start(builder.out.fresh())


def fall_through(builder: HandlerBuilder) -> None:
    """Go on to the next basic block. The operand is its first instruction."""
    builder.exits(builder.pc).jump(DirectJump(builder.number()))
    builder.out.start(builder.out.fresh())


def branch(builder: HandlerBuilder, closes_loop: bool, streams: bool) -> None:
    """Take a direct branch. The operands are the slot of the condition, and the target."""
    taken = builder.lanes()
    builder.exits(builder.pc).branch(DirectJump(builder.number(), closes_loop, streams), taken)


def control(builder: HandlerBuilder, action: Action, scalars: int, has_lanes: bool, has_target: bool) -> None:
    """Call a control service. The operands are the condition, the scalars, any value for each lane, and any target."""
    out = builder.out
    lanes = builder.lanes()
    arguments = [out.widen(out.load("i32", builder.slot())) for _ in range(scalars)]
    if has_lanes:
        out.store(WORDS, out.load(WORDS, builder.slot()), WORKER, offset_of(WorkerState, "low"))
    if has_target:
        arguments.append(builder.number())
    builder.exits(builder.pc).control(action, lanes, arguments)
