"""Operations that LLVM compiles well only when they are spelled in one way."""

from collections.abc import Callable, Sequence

from warplens.codegen.lowering.vectors import warp_vector
from warplens.ir import ops
from warplens.ir.nodes import Node, is_constant
from warplens.native.host import Host
from warplens.native.writer import FunctionWriter, overload, vector
from warplens.program.arch import WARP_SIZE

_SHUFFLE_DEPTH = 6


def in_pieces(
    out: FunctionWriter,
    given: str,
    result: str,
    args: Sequence[str],
    lanes: int,
    width: int,
    emit: Callable[[Sequence[str]], str],
) -> str:
    """Apply `emit`, which needs vectors of exactly `width` lanes, to vectors of `lanes` lanes.

    `given` and `result` are the types of the elements. A vector that is too short is repeated.
    """
    pieces = [
        emit([out.pick(given, lanes, arg, [(start + lane) % lanes for lane in range(width)]) for arg in args])
        for start in range(0, lanes, width)
    ]
    return out.pick(result, width, pieces[0], range(lanes)) if lanes < width else out.concatenate(result, width, pieces)


def gather(out: FunctionWriter, host: Host, table: str, indices: str, lanes: int) -> str:
    """Load the 32-bit words of `table` at a vector of indices."""
    type = vector("i32", lanes)
    if not host.permute:
        places = out.value(f"getelementptr i32, ptr {table}, {type} {indices}")
        arguments = (vector("ptr", lanes), places), (vector("i1", lanes), "splat (i1 true)"), (type, "poison")
        return out.call(type, f"llvm.masked.gather.{overload(type)}.v{lanes}p0", *arguments)
    part = vector("i32", 8)

    def piece(index: Sequence[str]) -> str:
        given = (part, "zeroinitializer"), ("ptr", table), (part, index[0]), (part, "splat (i32 -1)"), ("i8", "4")
        return out.call(part, "llvm.x86.avx2.gather.d.d.256", *given)

    return in_pieces(out, "i32", "i32", [indices], lanes, 8, piece)


def look_up(out: FunctionWriter, host: Host, entries: Sequence[int], indices: str, lanes: int) -> str:
    """Read a short table at a vector of indices.

    AVX-512 picks from 32 entries in one instruction, so a few of those and a tree of selections beat a gather.
    """
    if not host.has_avx512:
        return gather(out, host, out.table(entries), indices, lanes)
    size = max(1 << (len(entries) - 1).bit_length(), 32)
    table = out.table([*entries, *[0] * (size - len(entries))])
    type = vector("i32", 16)

    def choose(index: str, bit: int, relation: str, yes: str, no: str) -> str:
        test = out.value(f"icmp {relation} {type} {out.value(f'and {type} {index}, splat (i32 {bit})')}, splat (i32 0)")
        return out.value(f"select {vector('i1', 16)} {test}, {type} {yes}, {type} {no}")

    def pick(index: str, start: int) -> str:
        low, high = ((type, out.load(type, table, 4 * first, 64)) for first in (start, start + 16))
        return out.call(type, "llvm.x86.avx512.vpermi2var.d.512", low, (type, index), high)

    def piece(indices: Sequence[str], start: int = 0, count: int = size) -> str:
        [index] = indices
        if count == 32:
            return pick(index, start)
        if count == 64:  # A masked pick leaves the index in the other lanes, where the next pick finds it.
            half = fenced(out, type, 512, choose(index, 32, "eq", pick(index, start), index))
            return choose(index, 32, "ne", pick(half, start + 32), half)
        halves = (piece(indices, first, count // 2) for first in (start, start + count // 2))
        return choose(index, count // 2, "eq", *halves)

    return in_pieces(out, "i32", "i32", [indices], lanes, 16, piece)


def high_product(out: FunctionWriter, is_signed: bool, factors: Sequence[str], lanes: int) -> str:
    """Return the high words of 32-bit products. A vector's even and odd lanes are multiplied separately, in place."""
    if lanes == 1:
        a, b = (out.value(f"{'sext' if is_signed else 'zext'} i32 {factor} to i64") for factor in factors)
        product = out.value(f"mul i64 {a}, {b}")
        return out.narrow(out.value(f"lshr i64 {product}, 32"))
    narrow = vector("i32", lanes)
    wide = vector("i64", lanes // 2)
    halves = []
    pairs = [out.value(f"bitcast {narrow} {factor} to {wide}") for factor in factors]
    for words in ([out.value(f"shl {wide} {pair}, splat (i64 32)") for pair in pairs], pairs):
        a, b = (out.value(f"{'ashr' if is_signed else 'lshr'} {wide} {word}, splat (i64 32)") for word in words)
        products = out.value(f"mul {wide} {a}, {b}")
        halves.append(out.value(f"bitcast {wide} {products} to {narrow}"))
    return out.pick("i32", lanes, halves[0], [lane % 2 * lanes + (lane | 1) for lane in range(lanes)], halves[1])


def funnel_shift(node: Node) -> tuple[Node, Node, int] | None:
    """Recognise `high << n | low >> 32 - n`, and return `high`, `low` and `n`. LLVM loses these among other logic."""
    for left, right in (node.args, node.args[::-1]):
        is_pair = left.op is ops.SHL and right.op is ops.LSHR and left.args[1].op is ops.CONSTANT
        if is_pair and is_constant(right.args[1], node.type.bits - left.args[1].detail):
            return left.args[0], right.args[0], left.args[1].detail
    return None


def byte_shuffle(node: Node) -> tuple[Node, list[int]] | None:
    """Recognise a word that is four bytes of one other word. Return that word, and each byte's position in it."""
    pieces = _bytes_of(node, _SHUFFLE_DEPTH)
    found = [piece for piece in pieces if piece]
    is_shuffle = len(found) == 4 and len({word for word, _ in found}) == 1 and found[0][0] is not node
    return (found[0][0], [position for _, position in found]) if is_shuffle else None


def _bytes_of(node: Node, depth: int) -> list[tuple[Node, int] | None]:
    """Say of each byte of a word which byte of which word it is, or give None if it is zero."""
    if depth and node.op in (ops.SHL, ops.LSHR, ops.AND) and node.args[1].op is ops.CONSTANT:
        given = _bytes_of(node.args[0], depth - 1)
        known = node.args[1].detail
        if node.op is ops.AND and set(known.to_bytes(4, "little")) <= {0, 0xFF}:
            return [piece if known >> 8 * position & 1 else None for position, piece in enumerate(given)]
        if node.op is not ops.AND and known in (0, 8, 16, 24):
            zeros = [None] * (known // 8)
            return [*zeros, *given][:4] if node.op is ops.SHL else [*given, *zeros][-4:]
    if depth and node.op is ops.OR:
        pairs = list(zip(*(_bytes_of(arg, depth - 1) for arg in node.args), strict=True))
        if not any(a and b for a, b in pairs):
            return [a or b for a, b in pairs]
    return [(node, position) for position in range(4)]


def opaque(out: FunctionWriter, element: str, bits: int, value: str) -> str:
    """Hide from LLVM where a vector came from, before its lanes are rearranged. Each element has `bits` bits.

    For AVX-512, LLVM 22 would fold a masked load into a shuffle with the same mask, which loses the load's zeros.
    """
    return fenced(out, warp_vector(element), WARP_SIZE * bits, value)


def may_be_bit_select(node: Node) -> bool:
    """Return whether LLVM may recognise `node` as `x & mask | y & ~mask`.

    For AVX-512, LLVM 22 merges that and a choice of `y` into one `vpternlog`, with a wrong table if `x` is a load.
    """
    while node.op is ops.BITCAST:
        node = node.args[0]
    masked = [arg.op in (ops.AND, ops.SHL, ops.LSHR) for arg in node.args]
    if node.op is ops.AND:
        return any(arg.op is ops.XOR for arg in node.args)
    return node.op in (ops.OR, ops.XOR) and any(masked) or node.op is ops.ADD and all(masked)


def fenced(out: FunctionWriter, given: str, bits: int, value: str) -> str:
    """Pass a vector of `bits` bits in all through a fence, so that LLVM can't merge it with its users."""
    reals = vector("float", bits // 32)
    argument = reals, out.value(f"bitcast {given} {value} to {reals}")
    result = out.call(reals, f"llvm.arithmetic.fence.{overload(reals)}", argument)
    return out.value(f"bitcast {reals} {result} to {given}")
