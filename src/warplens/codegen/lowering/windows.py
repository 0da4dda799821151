"""Emit the pieces that all memory accesses share: finding a window's host memory, and looping over lanes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from warplens.codegen.lowering.idioms import fenced
from warplens.codegen.lowering.values import WARP
from warplens.ir.effects import Space
from warplens.native.records import offset_of, size_of
from warplens.native.writer import FunctionWriter, vector
from warplens.program.addresses import CONSTANT_BANKS, Window
from warplens.runtime.state import VECTOR_BYTES, Block, HostRange, Warp, WorkerState

DATA = offset_of(WorkerState, "data")
ROWS = "ROWS"
"""Stands in a routine's name for a load that is aligned only to words, and that fails without reporting a fault."""
STRONG = "STRONG_"
"""Begins the name of a routine that moves each lane's 8 or 16 bytes in one scalar access."""


def routine_name(use: str, space: Space, size: int) -> str:
    return f"{use}.{space.name}.{size}"


def has_high_word(space: Space) -> bool:
    """Return whether addresses in a space have a high word, which selects a window or a constant bank."""
    return space not in (Space.SHARED, Space.LOCAL)


def window(out: FunctionWriter, space: Space, high: str, otherwise: str) -> tuple[str, str]:
    """Return the start and the size of the host memory that `high` selects. Branch to `otherwise` if there is none."""
    if space is Space.SHARED:
        return out.field("ptr", WARP, Warp, "shared"), out.field("i64", WARP, Warp, "shared_limit")
    constant = space is Space.CONSTANT
    count = CONSTANT_BANKS if constant else out.field("i32", WARP, Warp, "window_count")
    out.require(out.value(f"icmp ult i32 {high}, {count}"), otherwise)
    table = out.field("ptr", WARP, Warp, "banks" if constant else "windows")
    entry = out.at(table, out.value(f"mul i64 {out.widen(high)}, {size_of(HostRange)}"))
    found = out.field("ptr", entry, HostRange, "start"), out.field("i64", entry, HostRange, "size")
    if space is not Space.GENERIC:
        return found
    # A generic address of shared memory has the block's rank in its top byte, so only rank 0 has plain offsets.
    rank = out.field("i32", out.field("ptr", WARP, Warp, "block"), Block, "rank")
    wrong = out.value(f"or i32 {rank}, {out.value(f'xor i32 {high}, {Window.SHARED.value}')}")
    is_shared = out.value(f"icmp eq i32 {wrong}, 0")
    shared = window(out, Space.SHARED, high, otherwise)
    start, size = (
        out.value(f"select i1 {is_shared}, {type} {a}, {type} {b}")
        for type, a, b in zip(("ptr", "i64"), shared, found, strict=True)
    )
    return start, size


@contextmanager
def each_lane(out: FunctionWriter, mask: str) -> Iterator[str]:
    """Emit a loop over the lanes in `mask`, lowest first. The `with` statement's body emits the loop's body."""
    top = out.fresh()
    end = out.fresh()
    before = out.current
    rest = out.fresh("%v")
    back = out.fresh()
    out.branch(out.value(f"icmp ne i32 {mask}, 0"), top, end)
    out.start(top)
    left = out.value(f"phi i32 [{mask}, %{before}], [{rest}, %{back}]")
    yield out.widen(out.lowest_lane(left))
    out.jump(back)
    out.start(back)
    less_one = out.value(f"sub i32 {left}, 1")
    out.do(f"{rest} = and i32 {left}, {less_one}")
    out.branch(out.value(f"icmp ne i32 {rest}, 0"), top, end)
    out.start(end)


def lane_word(
    out: FunctionWriter, worker: str, field_offset: int, lane: int | str, type: str = "i32", stride: int = 4
) -> str:
    """Load one lane's element of the array at `field_offset` from the pointer `worker`."""
    return out.load(type, out.at(worker, field_offset), out.value(f"mul i64 {lane}, {stride}"))


def load_whole(out: FunctionWriter, source: str, size: int) -> list[str]:
    """Load `size` bytes as words, in one access. Kernels on other host threads rely on wide values not being torn."""
    if size < 4:
        return [out.value(f"zext i{8 * size} {out.load(f'i{8 * size}', source, align=1)} to i32")]
    type = vector("i32", size // 4)
    whole = out.value(f"load {undivided(size)}{type}, ptr {source}, align 1")
    return [out.value(f"extractelement {type} {whole}, i32 {word}") for word in range(size // 4)]


def load_rows(out: FunctionWriter, pointers: Sequence[str], size: int, is_undivided: bool = False) -> list[str]:
    """Load `size` bytes for each lane of a vector, and return a vector for each word of those.

    A lane's bytes come in one load, and the rows are then transposed. That is far less work than gathering words.
    """
    count = max(size // 4, 1)
    lanes = len(pointers)
    qualifier = undivided(size) if is_undivided else ""
    if count == 1:
        value = "poison"
        for lane, pointer in enumerate(pointers):
            [word] = load_whole(out, pointer, size)
            value = out.value(f"insertelement {vector('i32', lanes)} {value}, i32 {word}, i32 {lane}")
        return [value]
    rows = [out.value(f"load {qualifier}{vector('i32', count)}, ptr {pointer}, align 1") for pointer in pointers]
    # Vector `i` has row `i` of every `count` rows, so no word needs to leave its share of the vector.
    vectors = [
        fenced(out, vector("i32", lanes), 32 * lanes, out.concatenate("i32", count, rows[i::count]))
        for i in range(count)
    ]
    joined = out.concatenate("i32", lanes, vectors)
    firsts = [lane % count * lanes + lane - lane % count for lane in range(lanes)]
    return [out.pick("i32", count * lanes, joined, [first + word for first in firsts]) for word in range(count)]


def store_lane(out: FunctionWriter, worker: str, lane: str, target: str, size: int) -> None:
    """Store one lane's words from `WorkerState.data` at `target`, in one access so that they are not torn."""
    element = f"i{8 * min(size, 4)}"
    count = max(size // 4, 1)
    whole = "poison"
    for word in range(count):
        value = lane_word(out, worker, DATA + VECTOR_BYTES * word, lane, element)
        whole = out.value(f"insertelement {vector(element, count)} {whole}, {element} {value}, i32 {word}")
    out.do(f"store {undivided(size)}{vector(element, count)} {whole}, ptr {target}, align 1")


def undivided(size: int) -> str:
    """Return the qualifier that keeps LLVM from splitting a wide access."""
    return "volatile " if size > 4 else ""
