"""Present the timed operations in a session's log: as a table, as JSON, and as a timeline for Perfetto."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from warplens.program.names import shortened
from warplens.timing import gpu as gpus
from warplens.views.terminal import safe

Entries = Iterable[dict[str, Any]]

_INSTEAD_OF_CUDNN = {
    "convolutions": r"im2col|col2im|vol2col|col2vol|vol2im|conv_depthwise",
    "batch norms": r"batch_norm_",
    "recurrent layers": r"(lstm|gru)_cell_",
    "attention": r"pytorch_flash|fmha_cutlass._b?f16",
    "CTC losses": r"ctc_loss_",
    "grid sampling": r"grid_sampler_2d",
}
"""The kernels with which PyTorch does what it can also leave to cuDNN."""
_PYTORCH = re.compile(r"_ZN2at6native|pytorch_flash|fmha_cutlass")


@functools.cache
def cudnn_remark(symbol: str) -> str | None:
    """Return what a user should know about the time of a kernel that PyTorch runs in place of cuDNN, or None."""
    for work, pattern in _INSTEAD_OF_CUDNN.items() if _PYTORCH.search(symbol) else ():
        if re.search(pattern, symbol):
            return f"on a GPU, PyTorch may use cuDNN for {work}; the times here are of its own kernels, which differ"
    return None


def timeline(entries: Entries) -> list[dict[str, Any]]:
    """Return the operations, each with its process, device, stream, start and microseconds."""
    return [entry["timed"] for entry in entries if "timed" in entry]


def totals(entries: Entries) -> list[dict[str, Any]]:
    """Sum the operations that have the same name, with a benchmark's flushes of L2 apart. The longest come first."""
    groups = defaultdict(list)
    for operation in timeline(entries):
        groups[operation["kind"], operation["name"], operation["is_flush"]].append(operation)
    rows = (
        {
            "kind": kind,
            "name": name,
            "is_flush": is_flush,
            "count": len(operations),
            "predictions": sum(each["is_new_prediction"] for each in operations),
            "microseconds": round(sum(each["microseconds"] for each in operations), 4),
            "limiter": max(operations, key=lambda each: each["microseconds"])["limiter"],
            "unmeasured": list(dict.fromkeys(reason for each in operations for reason in each["unmeasured"])),
        }
        for (kind, name, is_flush), operations in groups.items()
    )
    return sorted(rows, key=lambda row: -row["microseconds"])


def lines(entries: Entries, gpu: str) -> Iterator[str]:
    """Yield the table of totals, with its title first. There is no line if nothing was timed."""
    everything = totals(entries)
    rows = [row for row in everything if not row["is_flush"]]
    whole = sum(row["microseconds"] for row in rows)
    if everything:
        yield f"{'share':>6}{'predicted µs':>14}{'count':>10}  {'limited by':14}on the {gpus.named(gpu).title}"
    for row in rows:
        figures = f"{row['microseconds'] / whole:6.1%}{row['microseconds']:14,.1f}{row['count']:10,}"
        caveat = f" (not validated for {', '.join(row['unmeasured'])})" if row["unmeasured"] else ""
        yield f"{figures}  {row['limiter']:14}{safe(shortened(row['name']))}{caveat}"
    if flushes := [row for row in everything if row["is_flush"]]:
        microseconds, count = (sum(row[key] for row in flushes) for key in ("microseconds", "count"))
        yield f"{'':6}{microseconds:14,.1f}{count:10,}  {'':14}flushes of L2 by a benchmark's loop, not in the shares"


def perfetto(entries: Entries) -> dict[str, Any]:
    """Return the timeline in the Trace Event format, with a process for each device and a thread for each stream."""
    events: list[dict[str, Any]] = []
    devices: dict[tuple[int, int], int] = {}
    tracks: dict[tuple[int, int], dict[str, int]] = {}
    for operation in timeline(entries):
        process, device, stream = (operation[key] for key in ("process", "device", "stream"))
        pid = devices.setdefault((process, device), len(devices) + 1)
        if not (track := tracks.get((pid, stream))):
            track = tracks[pid, stream] = {"pid": pid, "tid": 1000 + len(tracks)}
            names = {"process": f"GPU {device} of process {process}", "thread": f"stream {stream}"}
            events += (track | {"ph": "M", "name": f"{kind}_name", "args": {"name": n}} for kind, n in names.items())
        times = {"ph": "X", "ts": operation["start"], "dur": operation["microseconds"]}
        details = {"limiter": operation["limiter"], "not validated for": ", ".join(operation["unmeasured"])}
        named = {"name": operation["name"], "cat": operation["kind"], "args": {k: v for k, v in details.items() if v}}
        events.append(track | times | named)
    return {"displayTimeUnit": "ns", "traceEvents": events}
