"""Compare a saved launch's result here with the result that the GPU gave."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from warplens.api import unsaved
from warplens.api.capture import SavedLaunch
from warplens.api.reordering.memory import MemoryImage
from warplens.launch.memory.address_space import Buffer, Bytes
from warplens.readers.saved_launch import PIECE_BYTES


class Difference(NamedTuple):
    """One place that differs, named as an element of a parameter's array if possible, and how many bytes differ."""

    place: str
    address: int
    ours: str
    gpu: str
    bytes: int


@dataclass(frozen=True)
class Verdict:
    """`result` is `equal`, `different`, `order-dependent`, `fault` (on the GPU) or `unknown`. `name` is the GPU's."""

    name: str
    result: str
    fault: str | None = None
    difference: Difference | None = None
    schedule: int | None = None

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"difference": self.difference and self.difference._asdict()}


def _gpu_pieces(saved: SavedLaunch) -> Iterator[tuple[Buffer, int, Bytes]]:
    """Read the GPU's result from the file, a piece at a time. Each piece comes with its buffer and its offset."""
    members = saved.stored.members
    for number, buffer in enumerate(saved.buffers):
        changed = set(saved.stored.manifest["buffers"][number].get("changed", ()))
        before, after = (_in_pieces(members[f"{folder}/{number}"]) for folder in ("buffers", "results"))
        for piece, data in enumerate(before):
            yield buffer, piece * PIECE_BYTES, np.frombuffer(next(after) if piece in changed else data, np.uint8)


def _in_pieces(member: Iterable[bytes]) -> Iterator[bytes]:
    return (data[start : start + PIECE_BYTES] for data in member for start in range(0, len(data), PIECE_BYTES))


def gpu_memory(saved: SavedLaunch) -> MemoryImage:
    """The GPU's result, as the bytes in which it differs from the launch's buffers."""
    return MemoryImage.of(saved.buffers, _gpu_pieces(saved))


def _both_values(gpu: MemoryImage, address: int, size: int) -> list[int]:
    """The bits of an element here, and on the GPU."""
    return [int(image.read(np.array([address]), size)[0]) for image in (MemoryImage(gpu.buffers), gpu)]


def _describe(saved: SavedLaunch, gpu: MemoryImage, address: int, count: int) -> Difference:
    element = saved.element_at(address)
    start, size = (element.address, element.dtype.itemsize) if element else (address, 1)
    ours, theirs = _both_values(gpu, start, size)
    if not element:
        buffer = next(each for each in saved.buffers if 0 <= address - each.address < each.bytes.size)
        place = f"byte {address - buffer.address} of {buffer.name}"
        return Difference(place, address, f"{ours:#04x}", f"{theirs:#04x}", count)
    texts = [str(np.frombuffer(bits.to_bytes(size, "little"), element.dtype)[0]) for bits in (ours, theirs)]
    if texts[0] == texts[1]:  # Two NaNs are told apart by their bits.
        texts = [f"{texts[0]} (0x{bits:0{2 * size}x})" for bits in (ours, theirs)]
    return Difference(element.name, start, texts[0], texts[1], count)


def after_run(saved: SavedLaunch, budget: int | None = None) -> Verdict | None:
    """Judge a launch that has just run. Return None if it was not saved on a GPU."""
    if not (gpu := saved.stored.manifest.get("gpu")):
        return None
    name = str(gpu.get("name"))
    if not saved.stored.has_gpu_result:
        return Verdict(name, "fault", str(gpu["fault"])) if gpu.get("fault") else Verdict(name, "unknown")
    memory = gpu_memory(saved)
    if not memory.changed.size:
        return Verdict(name, "equal")

    from warplens.api.reordering.judging import judge  # Most launches are equal, and start sooner without it.

    unexplained, suspects, schedule, _ = judge(saved, memory, budget)
    if not unexplained.size:
        first = _describe(saved, memory, int(memory.changed[0]), memory.changed.size)
        return Verdict(name, "order-dependent", None, first, schedule)
    unsaved.refuse_false_difference(saved, *_both_values(memory, int(suspects[0]) & -8, 8))
    return Verdict(name, "different", None, _describe(saved, memory, int(suspects[0]), unexplained.size))
