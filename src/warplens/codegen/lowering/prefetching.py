"""Emit software prefetches. The host's own prefetcher can't predict a warp's accesses, since warps are interleaved."""

from collections.abc import Iterable

from warplens.codegen.lowering.values import WARP
from warplens.native.records import offset_of
from warplens.native.writer import FunctionWriter
from warplens.runtime.state import STRIDES, Warp

LINE_BYTES = 64
_STREAM_BYTES = 1024


def prefetch(out: FunctionWriter, lines: Iterable[str], distance: str) -> None:
    """Prefetch at a distance from each of `lines`."""
    for line in lines:
        out.prefetch(out.at(line, distance))


def prefetch_if_steady(out: FunctionWriter, pc: int | str, pointer: str, lines: Iterable[str], ahead: int = 2) -> None:
    """Prefetch `lines` some strides `ahead`, if an instruction's `pointer` has a steady stride."""
    distance = distance_ahead(out, pc, pointer, ahead)
    end = out.fresh()
    out.require(out.value(f"icmp ne i64 {distance}, 0"), end, likely=False)
    prefetch(out, lines, distance)
    out.jump(end)
    out.start(end)


def runs_hint(out: FunctionWriter, pc: int | str) -> str:
    """Return the pointer to a word that says whether an instruction's loads are expected to lie in two short runs."""
    return out.at(_history(out, pc), 12)


def _history(out: FunctionWriter, pc: int | str) -> str:
    """Return the pointer to an instruction's four words in `Warp.strides`, which other instructions may share."""
    entry = out.value(f"and i64 {pc}, {STRIDES - 1}")
    return out.at(out.at(WARP, offset_of(Warp, "strides")), out.value(f"shl i64 {entry}, 4"))


def distance_ahead(out: FunctionWriter, pc: int | str, pointer: str, ahead: int, streams: bool = False) -> str:
    """Track the stride of an instruction's `pointer`, and return how far it will have moved `ahead` strides later.

    The address must keep moving by one stride, or by two that alternate. A warp's state is reused by block after block,
    so the stride may be a loop's or the grid's. An access that `streams` reads a contiguous run of bytes, so without a
    steady stride the distance leads to the bytes that follow it. For any other it is then zero.
    """
    place = _history(out, pc)
    now = out.narrow(out.value(f"ptrtoint ptr {pointer} to i64"))
    last, previous, before = (out.load("i32", place, 4 * field) for field in range(3))
    stride = out.value(f"sub i32 {now}, {last}")
    for field, value in enumerate((now, stride, previous)):
        out.store("i32", value, place, 4 * field)
    is_steady = out.value(f"icmp eq i32 {stride}, {before}")
    both = out.value(f"add i32 {stride}, {previous}")
    pair = out.value(f"sext i32 {both} to i64")
    distance = out.value(f"mul i64 {pair}, {ahead // 2}")
    return out.value(f"select i1 {is_steady}, i64 {distance}, i64 {_STREAM_BYTES if streams else 0}")
