"""The cost of copies and fills, interpolated from recorded sizes."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol

import numpy as np

from warplens.dropin.clock.operations import Activity, Cost, Kind, Resource, Span, Submission
from warplens.dropin.clock.order import TimeCursor
from warplens.dropin.clock.parameters import SATURATING_BYTES, ClockParameters


class Transfer(StrEnum):
    """The kinds of transfer, by their names in the recordings."""

    FILL = "fill"
    COPY = "copy"
    UPLOAD = "upload"
    DOWNLOAD = "download"
    PAGEABLE_UPLOAD = "pageable_upload"
    PAGEABLE_DOWNLOAD = "pageable_download"


class Region(Protocol):
    """One side of a copy, or the target of a fill."""

    span_bytes: int

    @property
    def address(self) -> int: ...
    @property
    def is_pageable(self) -> bool: ...
    @property
    def is_host_memory(self) -> bool: ...


_COPIES = {
    ("device", "device"): Transfer.COPY,
    ("pinned", "device"): Transfer.UPLOAD,
    ("pageable", "device"): Transfer.PAGEABLE_UPLOAD,
    ("device", "pinned"): Transfer.DOWNLOAD,
    ("device", "pageable"): Transfer.PAGEABLE_DOWNLOAD,
}
_ENGINES = {
    Transfer.UPLOAD: Resource.UPLOAD,
    Transfer.PAGEABLE_UPLOAD: Resource.UPLOAD,
    Transfer.DOWNLOAD: Resource.DOWNLOAD,
    Transfer.PAGEABLE_DOWNLOAD: Resource.DOWNLOAD,
}


def interpolated(table: dict[str, list[float]], column: str, size: float) -> float:
    """Return the time for a size. Beyond the table's last size, time is proportional to size."""
    sizes = table["bytes"]
    return float(np.interp(size, sizes, table[column])) * max(size / sizes[-1], 1)


def _cost(
    parameters: ClockParameters, transfer: Transfer, size: int, reads: Sequence[Span], writes: Sequence[Span]
) -> Cost:
    table = parameters.transfers[transfer]
    if engine := _ENGINES.get(transfer):
        time = interpolated(table, "cold", size)
        return Cost(time, time, {engine: 1}, reads, writes, "PCIe", parameters.unmeasured)
    cold, warm = (interpolated(table, column, size * parameters.memory_slowdown) for column in ("cold", "warm"))
    demands = {Resource.MEMORY: min(size / SATURATING_BYTES, 1)}
    limiter = "dram" if size >= SATURATING_BYTES else "launch"
    return Cost(cold, min(warm, cold), demands, reads, writes, limiter, parameters.unmeasured)


def _spans(region: Region, size: int) -> list[Span]:
    return [] if region.is_host_memory else [Span(region.address, region.span_bytes, size / region.span_bytes)]


def _place(region: Region) -> str:
    return "pageable" if region.is_pageable else "pinned" if region.is_host_memory else "device"


def add_copy(cursor: TimeCursor, target: Region, source: Region, size: int) -> None:
    """Add a copy of `size` bytes. One that stays on the host is the host's work, and takes none of the GPU's time."""
    if not size or source.is_host_memory and target.is_host_memory:
        return
    places = {"source": _place(source), "target": _place(target)}
    transfer = _COPIES[places["source"], places["target"]]
    cost = _cost(cursor.clock.parameters, transfer, size, _spans(source, size), _spans(target, size))
    name = f"a copy from {places['source']} to {places['target']} memory"
    cursor.add(cost, Activity(Kind.COPY, name, places | {"bytes": size}))


def add_fill(cursor: TimeCursor, target: Region, size: int, value: int) -> None:
    """Add a fill of `size` bytes. One of the host's memory crosses the bus, as a copy to the host does."""
    if size:
        cursor.submission = Submission.STREAM  # A fill starts no sooner as a node of a graph.
        transfer = Transfer.DOWNLOAD if target.is_host_memory else Transfer.FILL
        cost = _cost(cursor.clock.parameters, transfer, size, (), _spans(target, size))
        cursor.add(cost, Activity(Kind.FILL, "a fill", {"target": _place(target), "bytes": size, "value": value}))
