"""Trace the program's calls and the clock's operations, and write them as CUPTI's activity records.

Records have the host's timestamps, and the host is far slower than the GPU that is predicted. So operations keep their
predicted distances, and are moved together until none starts before the call that submitted it.

A profiler drops what lies before the start of its trace, and does not tell CUPTI when that is. Its first external
correlation ID shows that the trace has started. Until then, each operation stays beside its own call.
"""

import collections
import contextlib
import functools
import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.clock.operations import Kind, Operation
from warplens.dropin.marshalling import static_string

_MEMORY_KINDS = {
    "pageable": C.CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE,
    "pinned": C.CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
    "device": C.CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
}
STRUCTURES = {
    C.CUPTI_ACTIVITY_KIND_KERNEL: "CUpti_ActivityKernel10",
    C.CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: "CUpti_ActivityKernel10",
    C.CUPTI_ACTIVITY_KIND_MEMCPY: "CUpti_ActivityMemcpy6",
    C.CUPTI_ACTIVITY_KIND_MEMSET: "CUpti_ActivityMemset4",
    C.CUPTI_ACTIVITY_KIND_RUNTIME: "CUpti_ActivityAPI",
    C.CUPTI_ACTIVITY_KIND_DRIVER: "CUpti_ActivityAPI",
    C.CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION: "CUpti_ActivityExternalCorrelation",
}
"""The structure of each kind of record that is written."""
_CALLBACK_ID = re.compile(r"CUPTI_(RUNTIME)_TRACE_CBID_(\w+)_v\d+|CUPTI_(DRIVER)_TRACE_CBID_(\w+)")


@functools.cache
def _callback_ids() -> dict[str, tuple[int, int]]:
    """Return the kind of record and the callback's number for each symbol that submits work."""
    matches = ((_CALLBACK_ID.fullmatch(name), value) for name, value in abi.CONSTANTS.items())
    return {
        found[2] or found[4]: (abi.CONSTANTS[f"CUPTI_ACTIVITY_KIND_{found[1] or found[3]}"], value)
        for found, value in matches
        if found
    }


def _record(kind: int, **fields: int) -> Any:
    return abi.ctype(STRUCTURES[kind])(kind=kind, **fields)


class Timestamps:
    """The clock that records use: the system's nanoseconds, or a function of the program that counts in any unit."""

    def __init__(self, read: Callable[[], int] = time.time_ns) -> None:
        self.now = read
        self._first = self._reading()

    def _reading(self) -> tuple[int, int]:
        """Return a timestamp with the system's time, from the quickest of a few tries."""
        tries = ((time.monotonic_ns(), self.now(), time.monotonic_ns()) for _ in range(5))
        before, timestamp, after = min(tries, key=lambda each: each[2] - each[0])
        return timestamp, (before + after) // 2

    def per_microsecond(self) -> float:
        if self.now is time.time_ns:
            return 1000
        timestamp, nanoseconds = self._reading()
        return 1000 * (timestamp - self._first[0]) / (nanoseconds - self._first[1])


@dataclass
class _Call:
    """A call that submitted work at the timestamp `start`, while some `kinds` of record were enabled."""

    correlation: int
    start: int
    kinds: frozenset[int]
    is_surely_in_trace: bool


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.external_ids = collections.defaultdict[int, list[int]](list)


class ActivityTracer:
    """Collects records of the `enabled` kinds. `on_call` is told of each traced call, on the program's thread."""

    def __init__(self, on_call: Callable[[], None]) -> None:
        self.enabled: set[int] = set()
        self.hidden: set[tuple[int, int]] = set()
        """The functions whose calls get no record, by the kind of record and the callback's number."""
        self.timestamps = Timestamps()
        self.thread = _ThreadState()
        self._on_call = on_call
        self._has_started = False
        self._correlations = itertools.count(1)
        self._records: list[Any] = []
        self._placed: list[tuple[_Call, Operation]] = []

    def push_external_id(self, kind: int, external_id: int) -> None:
        self.thread.external_ids[kind].append(external_id)
        self._has_started = True

    @contextlib.contextmanager
    def call(self, symbol: str) -> Iterator[Callable[[Operation], None]]:
        call = _Call(next(self._correlations), self.timestamps.now(), frozenset(self.enabled), self._has_started)
        self._on_call()
        if (kind := C.CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) in call.kinds:
            self._records += (
                _record(kind, externalKind=external, externalId=stack[-1], correlationId=call.correlation)
                for external, stack in self.thread.external_ids.items()
                if stack
            )
        yield lambda operation: self._placed.append((call, operation))
        # nvcc's launches call `__cudaLaunchKernel`, which profilers know only by its public name.
        kind, number = _callback_ids().get(symbol.lstrip("_"), (0, 0))
        if kind in call.kinds and (kind, number) not in self.hidden:
            caller = {"processId": os.getpid(), "threadId": threading.get_ident(), "correlationId": call.correlation}
            self._records.append(_record(kind, cbid=number, start=call.start, end=self.timestamps.now(), **caller))

    def take_records(self) -> list[Any]:
        """Return the records since the last time."""
        records, placed, self._records, self._placed = self._records, self._placed, [], []
        rate = self.timestamps.per_microsecond() if placed else 0
        self._has_started = any(self.thread.external_ids.values())
        earliest = [call.start - round(operation.start * rate) for call, operation in placed]
        common = max(earliest, default=0)
        for (call, operation), own in zip(placed, itertools.accumulate(earliest, max), strict=True):
            if record := _of_operation(operation, call.kinds):
                origin = common if call.is_surely_in_trace else own
                record.start = origin + round(operation.start * rate)
                record.end = origin + round((operation.end or 0) * rate)
                record.deviceId, record.contextId = operation.device, operation.device + 1
                record.streamId, record.correlationId = operation.stream, call.correlation
                records.append(record)
        return records


def _of_operation(operation: Operation, kinds: frozenset[int]) -> Any:
    """Return an operation's record without its time and place, or None if its kind is not wanted.

    A library's call appears as one kernel.
    """
    assert operation.activity
    kind, name, details = operation.activity
    if kind is Kind.COPY:
        record = _record(C.CUPTI_ACTIVITY_KIND_MEMCPY, bytes=details["bytes"], copyCount=1)
        record.srcKind, record.dstKind = _MEMORY_KINDS[details["source"]], _MEMORY_KINDS[details["target"]]
        source, target = ("D" if details[side] == "device" else "H" for side in ("source", "target"))
        record.copyKind = abi.CONSTANTS[f"CUPTI_ACTIVITY_MEMCPY_KIND_{source}TO{target}"]
    elif kind is Kind.FILL:
        record = _record(C.CUPTI_ACTIVITY_KIND_MEMSET, bytes=details["bytes"], value=details["value"])
        record.memoryKind = _MEMORY_KINDS[details["target"]]
    else:
        is_serial = C.CUPTI_ACTIVITY_KIND_KERNEL in kinds
        record = _record(C.CUPTI_ACTIVITY_KIND_KERNEL if is_serial else C.CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
        record.name = static_string(details.get("symbol", name))
        record.gridX, record.gridY, record.gridZ = details.get("grid", (1, 1, 1))
        record.blockX, record.blockY, record.blockZ = details.get("block", (1, 1, 1))
        record.registersPerThread = details.get("registers", 0)
        record.staticSharedMemory = details.get("static_shared", 0)
        record.dynamicSharedMemory = details.get("dynamic_shared", 0)
    return record if record.kind in kinds else None
