"""Whether a saved launch's result here is the GPU's."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from warplens.api import capture
from warplens.api.capture import Saved
from warplens.errors import KernelFault
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer, Bytes
from warplens.launch.request import Request
from warplens.launch.run import Run
from warplens.readers import saved_launch
from warplens.readers.saved_launch import PIECE_BYTES

_SEEDS = (1, 2, 3)
_PARTS = 64


class Difference(NamedTuple):
    """The first, as an element of a parameter's array if one has it, and how many bytes differ in all."""

    place: str
    address: int
    ours: str
    gpu: str
    bytes: int


@dataclass(frozen=True)
class Verdict:
    """`result` is `equal`, `different`, `order-dependent`, `fault` (on the GPU) or `unknown`."""

    name: str
    result: str
    fault: str | None = None
    difference: Difference | None = None
    schedule: int | None = None

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"difference": self.difference and self.difference._asdict()}


def _gpu_pieces(saved: Saved, number: int, archive: Any) -> Iterator[tuple[int, Bytes]]:
    changed = set(saved.manifest["buffers"][number].get("changed", ()))
    with archive.open(f"buffers/{number}") as before, archive.open(f"results/{number}") as after:
        for piece, start in enumerate(range(0, saved.buffers[number].bytes.size, PIECE_BYTES)):
            data = before.read(PIECE_BYTES)
            yield start, np.frombuffer(after.read(len(data)) if piece in changed else data, np.uint8)


def _describe(saved: Saved, buffer: Buffer, start: int, wanted: Bytes, offset: int) -> Difference:
    """`wanted` is the piece from `start` on, which has the byte at `offset`."""
    arguments = saved.keywords["args"]
    for position, view in enumerate(arguments.views):
        if view and arguments.buffers[view.buffer].address == buffer.address and view.start <= offset < view.end:
            size = view.dtype.itemsize
            index = (offset - view.start) // size
            first = view.start + index * size
            if first >= start and first + size <= start + wanted.size:
                ours = arguments[position][index]
                theirs = wanted[first - start :][:size].view(view.dtype)[0]
                name = saved.kernel.internal.info.parameter_name(position) or f"arg{position}"
                return Difference(f"{name}[{index}]", buffer.address + first, *_told_apart(ours, theirs), 0)
    values = (f"{byte:#04x}" for byte in (buffer.bytes[offset], wanted[offset - start]))
    return Difference(f"byte {offset} of {buffer.name}", buffer.address + offset, next(values), next(values), 0)


def _told_apart(ours: Any, theirs: Any) -> tuple[str, str]:
    """Two NaNs look alike."""
    if str(ours) != str(theirs):
        return str(ours), str(theirs)
    return f"{ours} (0x{ours.tobytes()[::-1].hex()})", f"{theirs} (0x{theirs.tobytes()[::-1].hex()})"


def _differences(saved: Saved) -> dict[int, Difference]:
    """For each buffer that has one."""
    found: dict[int, Difference] = {}
    with saved_launch.reading(saved.path) as archive:
        for number, buffer in enumerate(saved.buffers):
            for start, wanted in _gpu_pieces(saved, number, archive):
                wrong = np.flatnonzero(buffer.bytes[start : start + wanted.size] != wanted)
                if wrong.size:
                    first = found.get(number) or _describe(saved, buffer, start, wanted, start + int(wrong[0]))
                    found[number] = first._replace(bytes=first.bytes + wrong.size)
    return found


def _digests(saved: Saved, numbers: set[int]) -> dict[int, bytes]:
    return {number: hashlib.sha256(saved.buffers[number].bytes.data).digest() for number in numbers}


def _run_backwards(launch: Launch) -> None:
    """A seed only swaps blocks with their neighbours. This swaps distant ones."""
    size = launch.record.cluster_blocks
    step = size * math.ceil(launch.blocks / size / _PARTS)
    for start in reversed(range(0, launch.blocks, step)):
        Run(launch).run_blocks(range(start, min(start + step, launch.blocks)))


def _in_another_order(saved: Saved, seed: int | None, budget: int | None) -> Saved | None:
    """None if that does not end, as when a block waits for an earlier one."""
    again = capture.read(saved.path)
    request = Request(**again.keywords, threads=1, schedule=seed, max_instructions=budget, output=len)
    launch = again.kernel.internal.launch(request)
    try:
        if seed:
            Run(launch).finish()
        elif not request.cooperative:
            _run_backwards(launch)
        else:
            return None
    except KernelFault:
        return None
    return again


def _steady(saved: Saved, numbers: set[int], budget: int | None) -> tuple[set[int], int | None]:
    """Those of some buffers that no other order changes, and the first seed that changes one."""
    usual = _digests(saved, numbers)
    first = None
    for seed in (*_SEEDS, None):
        if numbers and (again := _in_another_order(saved, seed, budget)):
            same = {number for number, digest in _digests(again, numbers).items() if digest == usual[number]}
            first = first or (seed if same != numbers else None)
            numbers = same
    return numbers, first


def after_run(saved: Saved, budget: int | None = None) -> Verdict | None:
    """None if no GPU ran it. A result depends on order if other orders here change every buffer that differs."""
    if not (gpu := saved.manifest.get("gpu")):
        return None
    name = str(gpu.get("name"))
    if gpu.get("fault"):
        return Verdict(name, "fault", str(gpu["fault"]))
    if not gpu.get("has_result"):
        return Verdict(name, "unknown")
    if not (differences := _differences(saved)):
        return Verdict(name, "equal")
    steady, seed = _steady(saved, set(differences), budget)
    told = [differences[number] for number in sorted(steady or differences)]
    first = told[0]._replace(bytes=sum(each.bytes for each in told))
    return Verdict(name, "different", None, first) if steady else Verdict(name, "order-dependent", None, first, seed)
