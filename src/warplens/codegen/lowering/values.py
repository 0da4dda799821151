"""Lower `ir` nodes to LLVM values. A uniform node becomes a scalar, and any other becomes 32 lanes of vectors."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from warplens.codegen.lowering import rounding
from warplens.codegen.lowering.idioms import byte_shuffle, funnel_shift, opaque
from warplens.codegen.lowering.operations import literal, lower, scalar_type
from warplens.codegen.lowering.vectors import WORDS, warp_vector
from warplens.ir import ops
from warplens.ir.nodes import Node, is_constant, walk
from warplens.ir.ops import LaneScope
from warplens.ir.types import BOOL, F64, U32
from warplens.native.host import Host
from warplens.native.records import layout, offset_of, size_of
from warplens.native.writer import FunctionWriter, overload, vector, words
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import VECTOR_BYTES, Block, HostRange, Warp, WorkerState, register_offset

WARP = "%warp"
WHOLE_WARP = "-1"


def _is_rounded_double(node: Node) -> bool:
    """Return whether a node is arithmetic on doubles with a directed rounding, which may need a helper."""
    return node.type is F64 and rounding.is_directed(node)


def _compares_affine(test: Node) -> bool:
    """Return whether a predicate is an ordered comparison of a uniform value with an affine value of one base."""
    varying = [arg for arg in test.args if not arg.uniform]
    return test.op in (ops.SLT, ops.ULT) and [(arg.op, len(arg.args)) for arg in varying] == [(ops.AFFINE, 2)]


def needs_all_lanes(node: Node) -> bool:
    """Return whether a node is computed once for the whole warp, and not group by group."""
    return node.uniform or node.op.scope is not LaneScope.LANE or _is_rounded_double(node)


class AffineBase(NamedTuple):
    """Says where to load the base of an affine value: from `lanes` of the register at `offset` in the `Warp`.

    Only the active lanes are sure to agree on the base. Its lowest `zero_bits` bits are known to be zero.
    """

    offset: int
    lanes: range
    lane_offsets: tuple[int, ...]
    zero_bits: int


class Lowering:
    """Emits the values of one basic block, each at most once. A register's leaf is its value at the block's start.

    Vectors are computed in *groups* of `width` lanes, and a *part* is one group's share of a value. A *mask* is an i32
    with a bit for each lane. `sources` has, for each leaf that is loaded on first use, the function that loads a part.
    """

    def __init__(self, out: FunctionWriter, host: Host, active: str, width: int = WARP_SIZE) -> None:
        self.out = out
        self.warp = WARP
        """The pointer to the warp whose registers and state the leaves stand for."""
        self.host = host
        self.active = active
        self.width = width
        self.groups = range(WARP_SIZE // width)
        self.sources: dict[Node, Callable[[int], str]] = {}
        self._values: list[dict[Node, str]] = [{} for _ in self.groups]
        self._wholes: dict[Node, str] = {}
        self._splats: dict[Node, str] = {}
        self._banks: dict[int, str] = {}
        self._masks: dict[Node, str] = {}

    def __contains__(self, node: object) -> bool:
        return all(node in values for values in self._values)

    def define(self, node: Node, value: str) -> None:
        """Give a node its LLVM value, which is a scalar if the node is uniform and else a vector of all lanes."""
        self._wholes[node] = value
        for group, values in enumerate(self._values):
            lanes = self.lanes_of(group)
            whole = node.uniform or len(self.groups) == 1
            values[node] = value if whole else self.out.pick(scalar_type(node.type), WARP_SIZE, value, lanes)

    def define_part(self, node: Node, group: int, value: str) -> None:
        self._values[group][node] = value

    def define_predicate(self, node: Node, mask: str) -> None:
        """Give a varying predicate its value from a mask."""
        for group in self.groups:
            self.define_part(node, group, self.predicate(mask, group))
        self._masks[node] = mask

    def clock(self, earlier: int | str) -> str:
        """Return the warp's clock after `earlier` instructions of the basic block."""
        spent = self.out.value(f"sub i64 {earlier}, {self.out.field('i64', self.warp, Warp, 'fuel')}")
        return self.out.value(f"add i64 {self.out.load('i64', self.warp, offset_of(Warp, 'clock'))}, {spent}")

    def compute(self, nodes: Iterable[Node], groups: Sequence[int] | None = None) -> None:
        """Emit `nodes` and their arguments for some groups, by default all, unless they have been emitted already."""
        groups = self.groups if groups is None else groups
        for node in walk(nodes, self._values[groups[0]] if len(groups) == 1 else self):
            for group in groups:
                if node in self._values[group]:
                    continue
                if needs_all_lanes(node):
                    self.define(node, self._whole(node))
                else:
                    self._values[group][node] = self._lower(node, group) if node.args else self._leaf(node, group)

    def value_of(self, node: Node) -> str:
        """Return a node as a scalar if it is uniform, and else as a vector of all lanes."""
        self.compute([node])
        if node not in self._wholes:
            parts = [values[node] for values in self._values]
            self._wholes[node] = self.out.concatenate(scalar_type(node.type), self.width, parts)
        return self._wholes[node]

    def lanes(self, node: Node) -> str:
        """Return a node as a vector of all lanes, even if it is uniform."""
        if node.uniform and len(self.groups) > 1:
            return self.out.splat(scalar_type(node.type), self.value_of(node), WARP_SIZE)
        return self.part(node, 0) if node.uniform else self.value_of(node)

    def part(self, node: Node, group: int) -> str:
        """Return a node as a vector of one group's lanes."""
        if node not in self._values[group]:
            self.compute([node], [group])
        if node.uniform and node not in self._splats:
            self._splats[node] = self._splat(node)
        return self._splats[node] if node.uniform else self._values[group][node]

    def _splat(self, node: Node) -> str:
        """Broadcast a uniform node.

        A predicate is broadcast as words, or LLVM narrows the others that it is combined with.
        """
        if node.type is not BOOL or node.op is ops.CONSTANT:
            return self.out.splat(scalar_type(node.type), self._wholes[node], self.width)
        mask = self.out.value(f"freeze i32 {self.mask(node)}")
        if self.host.has_avx512:
            return self.predicate(mask, 0)
        signs = self.out.splat("i32", mask, self.width)
        return self.out.value(f"icmp slt {vector('i32', self.width)} {signs}, zeroinitializer")

    def mask(self, test: Node) -> str:
        """Return the mask of the lanes, active or not, in which a predicate holds."""
        out = self.out
        if test.op is ops.ACTIVE:
            return self.active
        if test.uniform:
            return out.value(f"sext i1 {self.value_of(test)} to i32")
        if test.op is ops.REGISTER:
            return out.load("i32", self.warp, register_offset(test.detail))
        if test not in self._masks:
            self._masks[test] = self._new_mask(test)
        return self._masks[test]

    def _new_mask(self, test: Node) -> str:
        """Emit a predicate's mask, with scalar operations where its form allows that."""
        out = self.out
        if test.op in (ops.AND, ops.OR, ops.XOR):
            return out.value(f"{test.op} i32 {self.mask(test.args[0])}, {self.mask(test.args[1])}")
        if test.op is ops.AFFINE:
            length = WARP_SIZE // len(test.args[1:])
            mask = str(sum(1 << i for i, odd in enumerate(test.detail) if odd))
            for row, base in enumerate(test.args[1:]):
                lanes = out.value(f"and i32 {self.mask(base)}, {(1 << length) - 1 << row * length}")
                mask = out.value(f"xor i32 {mask}, {lanes}")
            return mask
        return self._compare_affine(test) if _compares_affine(test) else self._group_masks(test)

    def _compare_affine(self, test: Node) -> str:
        """Return the mask of a comparison with an affine value.

        Usually the lowest and the highest lanes agree, and then so do all between. Only otherwise is each lane
        compared.
        """
        out = self.out
        [affine] = (arg for arg in test.args if not arg.uniform)
        type = scalar_type(affine.type)
        known = {arg: self.value_of(arg if arg.uniform else arg.args[1]) for arg in test.args}
        ends = [out.value(f"add {type} {known[affine]}, {end(affine.detail)}") for end in (min, max)]
        low, high = (
            out.value(f"icmp {test.op} {type} {', '.join(end if arg is affine else known[arg] for arg in test.args)}")
            for end in ends
        )
        alike = out.value(f"sext i1 {low} to i32")
        mixed = out.fresh()
        end = out.fresh()
        out.require(out.value(f"icmp {test.op} {type} {ends[0]}, {ends[1]}"), mixed)
        out.require(out.value(f"icmp eq i1 {low}, {high}"), mixed)
        before = out.current
        out.jump(end)
        out.start(mixed)
        apart = Lowering(out, self.host, self.active, self.width)
        for arg, value in known.items():
            apart.define(arg if arg.uniform else arg.args[1], value)
        each = apart._group_masks(test)
        out.jump(end)
        out.start(end)
        return out.value(f"phi i32 [{alike}, %{before}], [{each}, %{mixed}]")

    def _group_masks(self, test: Node) -> str:
        """Return the mask of a predicate by evaluating it in each group."""
        out = self.out
        width = self.width
        if self.host.has_avx512:
            return out.value(f"bitcast {vector('i1', WARP_SIZE)} {self.value_of(test)} to i32")
        parts = []
        for group in self.groups:
            bits = out.value(f"bitcast {vector('i1', width)} {self.part(test, group)} to i{width}")
            parts.append(bits if width == WARP_SIZE else out.value(f"zext i{width} {bits} to i32"))
            parts[-1] = out.value(f"shl i32 {parts[-1]}, {group * width}")
        return functools.reduce(lambda a, b: out.value(f"or i32 {a}, {b}"), parts)

    def executing(self, when: Node) -> str:
        """Return the mask of the active lanes in which `when` holds."""
        return self.active if is_constant(when, 1) else self.out.value(f"and i32 {self.active}, {self.mask(when)}")

    def predicate(self, mask: str, group: int) -> str:
        """Convert one group's bits of a mask to a vector of i1."""
        out = self.out
        if self.host.has_avx512:
            bits = out.value(f"lshr i32 {mask}, {group * self.width}")
            bits = bits if self.width == WARP_SIZE else out.value(f"trunc i32 {bits} to i{self.width}")
            return out.value(f"bitcast i{self.width} {bits} to {vector('i1', self.width)}")
        type = vector("i32", self.width)
        bits = words([1 << lane for lane in self.lanes_of(group)])
        chosen = out.value(f"and {type} {out.splat('i32', mask, self.width)}, {bits}")
        return out.value(f"icmp eq {type} {chosen}, {bits}")

    def load_part(self, pointer: str, offset: int, group: int) -> str:
        return self.out.load(
            vector("i32", self.width), pointer, offset + 4 * self.width * group, min(4 * self.width, 64)
        )

    def store_part(self, value: str, pointer: str, offset: int, group: int) -> None:
        self.out.store(
            vector("i32", self.width), value, pointer, offset + 4 * self.width * group, min(4 * self.width, 64)
        )

    def blend_part(self, value: str, tests: str, pointer: str, offset: int, group: int) -> None:
        """Store a part only in the lanes where `tests` holds, by merging it with the old contents.

        Without `volatile`, LLVM makes this a masked store, which is slow on many processors.
        """
        out = self.out
        type = vector("i32", self.width)
        old = out.value(f"load volatile {type}, ptr {out.at(pointer, offset + 4 * self.width * group)}, align 32")
        new = out.value(f"select {vector('i1', self.width)} {tests}, {type} {value}, {type} {old}")
        self.store_part(new, pointer, offset, group)

    def require_none(self, parts: Sequence[str], mask: str, otherwise: str, likely: bool = True) -> None:
        """Branch to `otherwise` unless the parts are zero in all the lanes of `mask`."""
        out = self.out
        type = vector("i32", self.width)
        if mask != WHOLE_WARP:
            tests = (f"{vector('i1', self.width)} {self.predicate(mask, group)}" for group in self.groups)
            parts = [
                out.value(f"select {t}, {type} {p}, {type} zeroinitializer") for t, p in zip(tests, parts, strict=True)
            ]
        joined = functools.reduce(lambda a, b: out.value(f"or {type} {a}, {b}"), parts)
        bits = out.value(f"bitcast {type} {joined} to i{32 * self.width}")
        out.require(out.value(f"icmp eq i{32 * self.width} {bits}, 0"), otherwise, likely)

    def load(self, node: Node, pointer: str, offset: int) -> None:
        """Define a leaf as the 32 words at an offset from `pointer`."""
        for group, values in enumerate(self._values):
            values[node] = self.load_part(pointer, offset, group)

    def store(self, node: Node, pointer: str, offset: int) -> None:
        """Store a node's 32 words at an offset from `pointer`."""
        for group in self.groups:
            self.store_part(self.part(node, group), pointer, offset, group)

    def lanes_of(self, group: int) -> range:
        return range(group * self.width, (group + 1) * self.width)

    def _whole(self, node: Node) -> str:
        """Emit a node that is computed for the whole warp at once."""
        if node.op.scope is not LaneScope.LANE:
            return self._across_lanes(node)
        if _is_rounded_double(node):
            return self._rounded_double(node)
        return self._lower(node, 0) if node.args else self._leaf(node, 0)

    def _base(self, base: AffineBase) -> str:
        """Load the base of an affine value, from the first active lane of those that share it."""
        out = self.out
        mask = (1 << len(base.lanes)) - 1 << base.lanes.start
        if self.active == WHOLE_WARP:
            return out.load("i32", self.warp, base.offset + 4 * base.lanes.start)
        active = out.value(f"and i32 {self.active}, {mask}")
        lanes = out.value(f"or i32 {active}, {1 << base.lanes[-1]}")
        first = out.widen(out.lowest_lane(lanes))
        word = out.word(out.at(self.warp, base.offset), first)
        return (
            out.value(f"sub i32 {word}, {out.word(out.table(base.lane_offsets), first)}")
            if any(base.lane_offsets)
            else word
        )

    def _leaf(self, node: Node, group: int) -> str:
        """Emit the load or the constant for a node that has no arguments."""
        out = self.out
        match node.op:
            case ops.CONSTANT:
                return literal(node.type, node.detail)
            case ops.LOADED:
                return self.sources[node](group)
            case ops.BASE:
                return self._base(node.detail)
            case ops.REGISTER if node.type is BOOL:
                word = out.load("i32", self.warp, register_offset(node.detail))
                if not node.uniform:
                    return self.predicate(word, group)
                word = word if node.detail.is_uniform else out.value(f"and i32 {word}, {self.active}")
                return out.value(f"icmp ne i32 {word}, 0")
            case ops.REGISTER if node.uniform:
                return out.load("i32", self.warp, register_offset(node.detail))
            case ops.REGISTER:
                return self.load_part(self.warp, register_offset(node.detail), group)
            case ops.CONSTANT_WORD:
                bank, offset = node.detail
                if bank not in self._banks:
                    self._banks[bank] = out.load(
                        "ptr", out.field("ptr", self.warp, Warp, "banks"), bank * size_of(HostRange)
                    )
                return out.load("i32", self._banks[bank], offset)
            case ops.STATE if not node.uniform:
                return self.load_part(self.warp, offset_of(Warp, node.detail.value), group)
            case ops.STATE if node.detail.value in layout(Warp):
                return out.field("i32", self.warp, Warp, node.detail.value)
            case ops.STATE:
                return out.field("i32", out.field("ptr", self.warp, Warp, "block"), Block, node.detail.value)
            case ops.OPERAND:
                return self.load_part("%worker", offset_of(WorkerState, "operands") + VECTOR_BYTES * node.detail, group)
            case ops.ROUTINE:
                return out.value(f"ptrtoint ptr {out.external(node.detail.symbol)} to i64")
            case ops.LANE:
                return words(self.lanes_of(group))
            case ops.ACTIVE:
                return "splat (i1 true)" if self.active == WHOLE_WARP else self.predicate(self.active, group)
            case ops.CLOCK:
                return self.clock(node.detail)
        raise AssertionError(f"no value for the leaf {node.op}")

    def _affine(self, node: Node, group: int) -> str:
        """Emit one group of an affine value: its base plus each lane's offset."""
        bases = node.args[1:]
        element = scalar_type(node.type)
        lanes = self.lanes_of(group)
        base = self.part(bases[lanes.start * len(bases) // WARP_SIZE], group)
        offsets = [node.detail[lane] for lane in lanes]
        return (
            self.out.value(f"add {vector(element, self.width)} {base}, {words(offsets, element)}")
            if any(offsets)
            else base
        )

    def _lower(self, node: Node, group: int) -> str:
        if node.op is ops.AFFINE:
            return self._affine(node, group)
        if rounding.is_directed(node):
            return self._rounded_single(node, group)
        if node.op is ops.OR and node.type is U32 and not node.uniform and (moved := self._moved_bits(node, group)):
            return moved
        args = [self._wholes[arg] if node.uniform else self.part(arg, group) for arg in node.args]
        return lower(self.out, self.host, node, args, self.width)

    def _moved_bits(self, node: Node, group: int) -> str | None:
        """Emit an OR of shifted words as one instruction, or return None if it is no funnel shift or shuffle."""
        out = self.out
        type = vector("i32", self.width)
        if found := funnel_shift(node):
            high, low = ((type, self.part(word, group)) for word in found[:2])
            return out.call(type, f"llvm.fshl.{overload(type)}", high, low, (type, f"splat (i32 {found[2]})"))
        if shuffle := byte_shuffle(node):
            word, positions = shuffle
            bytewise = vector("i8", 4 * self.width)
            order = [4 * lane + position for lane in range(self.width) for position in positions]
            moved = out.pick(
                "i8", len(order), out.value(f"bitcast {type} {self.part(word, group)} to {bytewise}"), order
            )
            return out.value(f"bitcast {bytewise} {moved} to {type}")
        return None

    def _rounded_single(self, node: Node, group: int) -> str:
        if not self.host.has_avx512:
            corrected = rounding.corrected(node)
            return self.value_of(corrected) if node.uniform else self.part(corrected, group)
        value = rounding.with_avx512(self.out, node, [self.part(arg, group) for arg in node.args], self.width)
        return self.out.value(f"extractelement {vector('float', self.width)} {value}, i32 0") if node.uniform else value

    def _rounded_double(self, node: Node) -> str:
        type = warp_vector("double")
        args = [self.lanes(arg) for arg in node.args]
        if self.host.has_avx512:
            value = rounding.with_avx512(self.out, node, args, WARP_SIZE)
        else:
            value = self.out.call(type, rounding.helper_name(node), *((type, arg) for arg in args))
        return self.out.value(f"extractelement {type} {value}, i32 0") if node.uniform else value

    def _across_lanes(self, node: Node) -> str:
        """Emit an operation that combines or exchanges the values of different lanes."""
        out = self.out
        if node.op is ops.BALLOT:
            return self.mask(node.args[0])
        element = scalar_type(node.args[0].type)
        value = self.lanes(node.args[0])
        type = warp_vector(element)
        value = opaque(out, element, node.args[0].type.bits, value) if node.op in (ops.PERMUTE, ops.SHUFFLE) else value
        if node.op is ops.PERMUTE:
            return self.value_of(node.args[0]) if node.uniform else out.pick(element, WARP_SIZE, value, node.detail)
        if node.op is ops.REDUCE:
            return out.call("i32", f"llvm.vector.reduce.{node.detail}.{overload(type)}", (type, value))
        if node.op is ops.FIRST:
            lane = out.lowest_lane(self.value_of(node.args[1]), may_be_empty=True)
            lane = out.value(f"and i32 {lane}, 31")
            return out.value(f"extractelement {type} {value}, i32 {lane}")
        if node.op is ops.SHUFFLE and node.args[1].uniform:
            lane = out.value(f"and i32 {self.value_of(node.args[1])}, 31")
            chosen = out.value(f"extractelement {WORDS} {value}, i32 {lane}")
            return chosen if node.uniform else out.splat("i32", chosen, WARP_SIZE)
        result = out.call(WORDS, node.op.name, *((WORDS, self.lanes(arg)) for arg in node.args))
        return out.value(f"extractelement {WORDS} {result}, i32 0") if node.uniform else result
