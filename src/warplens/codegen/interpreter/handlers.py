"""Emit the interpreter's handlers. Each does one `ir` operation or effect, with the lowering of compiled code.

A handler ends by jumping to that of the next operation, or else returns a `Next` for the scheduler. `format` describes
the bytecode.

Each function below that takes a `HandlerBuilder` emits one kind of handler, and its docstring says what that handler
does.
"""

import functools
from collections.abc import Callable, Sequence

from warplens.codegen.blocks.fusion import MemoryEffect
from warplens.codegen.exits import DirectJump, Exits, consume_fuel
from warplens.codegen.interpreter.format import PC_OFFSET, POSITION_OFFSET, Base, Header
from warplens.codegen.lowering import accesses, probes
from warplens.codegen.lowering.accesses import STOPPED, WORKER
from warplens.codegen.lowering.operations import scalar_type
from warplens.codegen.lowering.values import WARP, WHOLE_WARP, Lowering
from warplens.codegen.lowering.vectors import WORDS, warp_vector
from warplens.ir import ops
from warplens.ir.effects import Action
from warplens.ir.nodes import Node, leaf
from warplens.ir.types import BOOL, U32, U64, Type
from warplens.native.host import Host
from warplens.native.records import offset_of, size_of
from warplens.native.writer import FunctionWriter, overload, vector
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import BYTECODE_COLUMN, CODE_COLUMNS, HostRange, Next, Stop, Warp, WorkerState
from warplens.runtime.stops import stop

_FRAME = "%frame"
_OPERATION = "%operation"
_ACTIVE = "%active"
_SAMPLED_INSTRUCTIONS = 256
"""A region's budget is charged once in this many of a worker's instructions, since all workers write to it."""


def parameter(position: int, type: Type, uniform: bool = False) -> Node:
    """Return a leaf that stands for one of a handler's operands."""
    return leaf(ops.LOADED, type, ("operand", position), uniform)


def _arguments(operation: str) -> list[str]:
    return [f"ptr {WARP}", f"ptr {_FRAME}", f"ptr {operation}", f"i32 {_ACTIVE}"]


def _dispatch(out: FunctionWriter, operation: str, kind: str) -> None:
    """Emit the call of an operation's handler, and return what that returns."""
    call = f"{kind} i64 {out.load('ptr', operation)}({', '.join(_arguments(operation))})"
    out.do(f"ret i64 {out.value(call)}")


def interpreter(name: str) -> FunctionWriter:
    """Emit the function that runs a basic block's bytecode. The scheduler calls it in place of a compiled region.

    It stops and asks for compiled code if the region's budget is used up.
    """
    out = FunctionWriter(name, "i64", [f"ptr {WARP}"])
    pc = out.field("i64", WARP, Warp, "pc")
    row = out.at(out.field("ptr", WARP, Warp, "code"), out.value(f"mul i64 {pc}, {8 * CODE_COLUMNS}"))
    block = out.load("ptr", row, 8 * BYTECODE_COLUMN)
    length, frame_bytes = (out.load("i64", block, 8 * each) for each in (Header.INSTRUCTIONS, Header.FRAME_BYTES))

    now = out.value(f"sub i64 {out.field('i64', WARP, Warp, 'clock')}, {out.field('i64', WARP, Warp, 'fuel')}")
    then = out.value(f"add i64 {out.value(f'urem i64 {now}, {_SAMPLED_INSTRUCTIONS}')}, {length}")
    out.require(out.value(f"icmp uge i64 {then}, {_SAMPLED_INSTRUCTIONS}"), "run", likely=False)
    budget = out.load("ptr", block, 8 * Header.BUDGET)
    left = out.value(f"sub i64 {out.load('i64', budget)}, {_SAMPLED_INSTRUCTIONS}")
    out.store("i64", left, budget)
    out.require(out.value(f"icmp slt i64 {left}, 0"), "run", likely=False)
    out.call_native(stop, out.value(f"ptrtoint ptr {WARP} to i64"), pc, Stop.NEEDS_CODE.value, 0, 0)
    out.do(f"ret i64 {Next.GO_ON.value}")

    out.start("run")
    out.do(f"{_FRAME} = alloca i8, i64 {frame_bytes}, align 64")
    constants = out.load("ptr", block, 8 * Header.CONSTANTS)
    for base, address in {Base.FRAME: _FRAME, Base.WARP: WARP, Base.CONSTANTS: constants}.items():
        out.store("ptr", address, _FRAME, base.value)
    out.do(f"{_ACTIVE} = load i32, ptr {out.at(WARP, offset_of(Warp, 'active'))}")
    _dispatch(out, out.at(block, 8 * len(Header)), "call")
    return out


class HandlerBuilder:
    """Builds one handler. Its numbers and operands lie in the bytecode in the order in which they are asked for."""

    def __init__(self, name: str, host: Host) -> None:
        out = self.out = FunctionWriter(name, "i64", _arguments(_OPERATION))
        out.do(f"{WORKER} = load ptr, ptr {out.at(WARP, offset_of(Warp, 'worker'))}")
        self.warp = out.value(f"ptrtoint ptr {WARP} to i64")
        self.pc = out.load("i64", _FRAME, PC_OFFSET)
        self.values = Lowering(out, host, _ACTIVE)
        self._size = 8

    def number(self) -> str:
        """Load the next word."""
        self._size += 8
        return self.out.load("i64", _OPERATION, self._size - 8)

    def _base_and_place(self) -> tuple[str, str]:
        """Return the `Base` of the next operand, and a pointer to its value."""
        out = self.out
        offset, base = (out.load("i32", _OPERATION, self._size + half) for half in (0, 4))
        self._size += 8
        return base, out.at(out.load("ptr", _FRAME, out.widen(base)), out.value(f"sext i32 {offset} to i64"))

    def place(self) -> str:
        """Return a pointer to the next operand's value."""
        return self._base_and_place()[1]

    def lanes(self) -> str:
        """Return the mask of the active lanes in which the next operand, a predicate, holds."""
        return self.out.value(f"and i32 {_ACTIVE}, {self.out.load('i32', self.place())}")

    def load_argument(self, node: Node) -> None:
        """Define `node` as the next operand's value."""
        element = scalar_type(node.type)
        if node.type is BOOL:
            self.values.define_predicate(node, self.out.load("i32", self.place()))
        else:
            self.values.define(
                node, self.out.load(element if node.uniform else warp_vector(element), self.place(), 0, 32)
            )

    def store_results(self, nodes: Sequence[Node]) -> None:
        """Compute `nodes`, and store them in the next operands. A register changes only in the active lanes."""
        out = self.out
        results = []
        for node in nodes:
            value = self.values.mask(node) if node.type is BOOL else self.values.lanes(node)
            base, place = self._base_and_place()
            type = "i32" if node.type is BOOL else warp_vector(scalar_type(node.type))
            if node.type.bits == 32:
                value, type = out.value(f"bitcast {type} {value} to {WORDS}"), WORDS
            results.append((type, value, place, base))
        if any(type in (WORDS, "i32") for type, *_ in results):
            whole, partly = out.fresh(), out.fresh()
            out.require(out.value(f"icmp eq i32 {_ACTIVE}, {WHOLE_WARP}"), partly)
            out.jump(whole)
            out.start(partly)
            for type, value, place, base in results:
                is_slot = out.value(f"icmp eq i32 {base}, {Base.FRAME.value}")
                self.merge(type, value, place, out.value(f"select i1 {is_slot}, i32 {WHOLE_WARP}, i32 {_ACTIVE}"))
            self.go_on()
            out.start(whole)
        for type, value, place, _ in results:
            out.store(type, value, place, align=4 if type == "i32" else 32)

    def merge(self, type: str, value: str, place: str, lanes: str) -> None:
        """Store a word for each lane, or else one word, only in the lanes or the bits of a mask."""
        out = self.out
        if type == WORDS:
            self.values.blend_part(value, self.values.predicate(lanes, 0), place, 0, 0)
            return
        old = out.load("i32", place)
        changes = out.value(f"and i32 {out.value(f'xor i32 {old}, {value}')}, {lanes}")
        out.store("i32", out.value(f"xor i32 {old}, {changes}"), place)

    def store_uniform(self, type: Type, value: str) -> None:
        """Store a scalar in all lanes of the next operand."""
        self.values.define(parameter(0, type, uniform=True), value)
        self.store_results([parameter(0, type, uniform=True)])

    def exits(self, pc: str) -> Exits:
        """Return the emitter of exits for a basic block that ends at `pc`."""
        return Exits(self.out, self.warp, _ACTIVE, pc, self.out.field("i64", WARP, Warp, "fuel"))

    def go_on(self, skipped_words: str | None = None) -> None:
        """Jump to the next operation, or to one that is some words further on."""
        out = self.out
        following = out.at(_OPERATION, self._size)
        if skipped_words:
            following = out.value(f"getelementptr i64, ptr {following}, i64 {skipped_words}")
        _dispatch(out, following, "musttail call")

    def finish(self) -> FunctionWriter:
        self.go_on()
        self.out.start(STOPPED)
        self.out.do(f"ret i64 {Next.END_SLICE.value}")
        return self.out


HandlerWriter = Callable[..., None]
"""A function that emits a handler. It takes a `HandlerBuilder`, and then the parameters of its kind of handler."""


def operation(builder: HandlerBuilder, node: Node, inputs: Sequence[Node]) -> None:
    """Compute an expression of `inputs`. The operands are those and the result."""
    for argument in inputs:
        builder.load_argument(argument)
    builder.store_results([node.detail.inlined(node.args) if node.op is ops.NAMED else node])


def access(builder: HandlerBuilder, effect: MemoryEffect, inputs: Sequence[Node], results: Sequence[Node]) -> None:
    """Carry out a load, a store, an atomic, a fence or a call. The operands are its inputs, and then its results."""
    for node in inputs:
        builder.load_argument(node)
    accesses.emit(builder.values, builder.pc, effect, results)
    builder.store_results(results)


def wide_constant(builder: HandlerBuilder) -> None:
    """Load a constant of 64 bits. The numbers are its low half and its high half."""
    out = builder.out
    low = builder.number()
    builder.store_uniform(U64, out.value(f"or i64 {low}, {out.value(f'shl i64 {builder.number()}, 32')}"))


def constant_word(builder: HandlerBuilder) -> None:
    """Load a word of a constant bank. The numbers are the bank and the offset."""
    out = builder.out
    bank = out.load(
        "ptr", out.field("ptr", WARP, Warp, "banks"), out.value(f"mul i64 {builder.number()}, {size_of(HostRange)}")
    )
    builder.store_uniform(U32, out.load("i32", bank, builder.number()))


def clock(builder: HandlerBuilder) -> None:
    """Load the warp's clock at the current instruction."""
    builder.store_uniform(U64, builder.values.clock(builder.out.load("i64", _FRAME, POSITION_OFFSET)))


def read(builder: HandlerBuilder, type: Type, uniform: bool) -> None:
    """Copy a register to the second operand. A uniform one is broadcast."""
    if uniform:
        word = builder.out.load("i32", builder.place())
        builder.store_uniform(type, builder.out.value(f"icmp ne i32 {word}, 0") if type is BOOL else word)
    else:
        operation(builder, parameter(0, type), [parameter(0, type)])


def write(builder: HandlerBuilder, is_predicate: bool, uniform: bool) -> None:
    """Write a register. The operands are the register, the value, and the write's predicate."""
    out = builder.out
    place = builder.place()
    type = "i32" if is_predicate or uniform else WORDS
    value = out.load(type, builder.place())
    lanes = out.load("i32", builder.place()) if uniform else builder.lanes()
    if type == WORDS:
        partly = out.fresh()
        out.require(out.value(f"icmp eq i32 {lanes}, {WHOLE_WARP}"), partly, likely=False)
        out.store(WORDS, value, place, align=32)
        builder.go_on()
        out.start(partly)
    builder.merge(type, value, place, lanes)


def skip_if_zero(builder: HandlerBuilder, vectors: int, words: int) -> None:
    """Skip a number of words if some operands are zero in all lanes: first vectors, and then single words."""
    out = builder.out
    width = builder.values.host.vector_lanes
    part = vector("i32", width)

    def either(type: str, values: Sequence[str]) -> str:
        return functools.reduce(lambda a, b: out.value(f"or {type} {a}, {b}"), values, "zeroinitializer")

    places = [builder.place() for _ in range(vectors)]
    parts = [out.load(part, place, 4 * lane, 32) for place in places for lane in range(0, WARP_SIZE, width)]
    scalars = [out.load("i32", builder.place()) for _ in range(words)]
    distance = builder.number()
    some = out.fresh()
    in_vectors = out.call("i32", f"llvm.vector.reduce.or.{overload(part)}", (part, either(part, parts)))
    for bits in (either("i32", scalars), in_vectors):
        out.require(out.value(f"icmp eq i32 {bits}, 0"), some)
    builder.go_on(distance)
    out.start(some)


def set_pc(builder: HandlerBuilder) -> None:
    """Store an instruction's `pc` and its position in its basic block in the frame, for the handlers that follow."""
    for offset in (PC_OFFSET, POSITION_OFFSET):
        builder.out.store("i64", builder.number(), _FRAME, offset)


def charge(builder: HandlerBuilder) -> None:
    """Take fuel from the warp. The number is that of the instructions that have run."""
    consume_fuel(builder.out, builder.number())


def count(builder: HandlerBuilder) -> None:
    """Carry out a probe. The condition is followed by the counter's number."""
    lanes = builder.lanes()
    probes.add_lanes(builder.out, builder.number(), lanes)


def refuse(builder: HandlerBuilder) -> None:
    """Stop at an instruction that is not modelled. The number is its `pc`."""
    builder.exits(builder.number()).refuse()
    builder.out.start(builder.out.fresh())


def fall_through(builder: HandlerBuilder) -> None:
    """Go on to the next basic block. The number is its first instruction."""
    builder.exits(builder.pc).jump(DirectJump(builder.number()))
    builder.out.start(builder.out.fresh())


def branch(builder: HandlerBuilder, closes_loop: bool, streams: bool) -> None:
    """Take a direct branch. The condition is followed by the target."""
    taken = builder.lanes()
    builder.exits(builder.pc).branch(DirectJump(builder.number(), closes_loop, streams), taken)


def control(builder: HandlerBuilder, action: Action, scalars: int, has_lanes: bool, has_target: bool) -> None:
    """Call a control service. The condition is followed by the scalars, any value for each lane, and any target."""
    out = builder.out
    lanes = builder.lanes()
    arguments = [out.widen(out.load("i32", builder.place())) for _ in range(scalars)]
    if has_lanes:
        out.store(WORDS, out.load(WORDS, builder.place()), WORKER, offset_of(WorkerState, "low"))
    if has_target:
        arguments.append(builder.number())
    builder.exits(builder.pc).control(action, lanes, arguments)
