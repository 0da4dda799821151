"""Run a launch for a program, at once: that keeps every order that streams promise."""

import ctypes
import fnmatch
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from warplens.api import capture
from warplens.api.kernel import Kernel
from warplens.checks import suppression
from warplens.checks.finding import Finding
from warplens.dropin import session
from warplens.dropin.calls import SHARED, Failure, Status
from warplens.dropin.device import MEMORY
from warplens.dropin.session import not_run, report, say, settings
from warplens.errors import InputError, KernelFault, UnsupportedError
from warplens.launch.memory.address_space import ResidentArguments
from warplens.launch.output import as_bytes
from warplens.launch.repeating import Repeater
from warplens.launch.request import Dimensions, Request
from warplens.program.names import shortened
from warplens.views import findings
from warplens.views.sources import Sources

_STATUSES = {"misaligned": Status.MISALIGNED_ADDRESS, "assert": Status.ASSERT, "bad-branch": Status.INVALID_PC}
_STATUSES |= dict.fromkeys(("out-of-bounds", "stack-overflow"), Status.ILLEGAL_ADDRESS) | {
    "deadlock": Status.LAUNCH_TIMEOUT
}
_KEPT_LAUNCHES, _KEPT_BYTES = 64, 2 << 20
_LIBC = ctypes.CDLL(None)
LIMITS = {0: 1024, 1: 1 << 20, 2: 8 << 20}
"""Stack, printf buffer and heap sizes, by their numbers in the API."""


class Shape(NamedTuple):
    grid: Dimensions
    block: Dimensions
    shared_mem: int = 0
    cooperative: bool = False
    cluster: Dimensions | None = None


_repeaters: dict[tuple[Kernel, Shape, int], Repeater] = {}
_numbers, _captured = itertools.count(), set[Kernel]()


def _print(text: str) -> None:
    """Through C's stream, so that it comes in order with the program's own output."""
    data, stream = as_bytes(text), ctypes.c_void_p.in_dll(_LIBC, "stdout")
    _LIBC.fwrite(data, ctypes.c_size_t(1), ctypes.c_size_t(len(data)), stream)
    _LIBC.fflush(None)


def _request(shape: Shape, parameters: bytes) -> Request:
    memory, stack = (
        ResidentArguments(parameters, MEMORY.buffers.values(), MEMORY.ranges),
        LIMITS[0] if LIMITS[0] > 1024 else None,
    )
    return Request(args=memory, threads=settings().threads, stack_size=stack, output=_print, **shape._asdict())


def launch(kernel: Kernel, shape: Shape, parameters: bytes) -> None:
    """A fault is not raised here. It sticks, and later calls return it."""
    chosen, number = settings(), next(_numbers)
    try:
        if chosen.capture and _is_chosen(kernel, number):
            name = re.sub(r"\W+", "_", kernel.name)[:60]
            path = Path(chosen.capture, f"{number:04}-{name}-{os.getpid()}.launch")
            capture.save(path, kernel.internal.launch(_request(shape, parameters)))
        if chosen.check:
            _check(kernel, _request(shape, parameters))
        elif chosen.stats:
            report(kernel=kernel.name, stats=kernel.internal.stats(_request(shape, parameters)).as_dict())
        else:
            key = kernel, shape, LIMITS[0]
            repeater = _repeaters.pop(key, None) or Repeater(kernel.internal.launch(_request(shape, parameters)))
            if not repeater.start(parameters):
                repeater.finish()
            if repeater.size < _KEPT_BYTES:
                _repeaters[key] = repeater
            if len(_repeaters) > _KEPT_LAUNCHES:
                del _repeaters[next(iter(_repeaters))]
    except KernelFault as fault:
        say(f"fault: {fault}")
        SHARED.fault = _STATUSES.get(fault.kind, Status.LAUNCH_FAILED)
    except InputError:
        raise
    except BaseException as error:  # The kernel's results are half made, so nothing may go on from them.
        SHARED.fault = Status.NOT_SUPPORTED if isinstance(error, UnsupportedError) else Status.LAUNCH_FAILED
        not_run(str(error) or f"{kernel.short_name} was interrupted")
        raise


def _is_chosen(kernel: Kernel, number: int) -> bool:
    """By default, and by a name, only a kernel's first launch is."""
    rules = settings().launches or ("*",)
    by_name = kernel not in _captured and any(fnmatch.fnmatchcase(kernel.name, rule) for rule in rules)
    _captured.update([kernel] * by_name)
    return by_name or str(number) in rules


def _check(kernel: Kernel, request: Request) -> None:
    found, instructions = kernel.internal.watch(request)
    if instructions is None:
        SHARED.fault = _STATUSES.get(found[-1].kind, Status.LAUNCH_FAILED)
    for finding in found:
        lines = findings.lines(finding, kernel.internal.info.code, kernel.internal.sources)
        announce(finding, (line.plain for line in lines), kernel.internal.sources)
    report(watched=kernel.symbol)


def announce(finding: Finding, lines: Iterable[str], sources: Sources | None = None) -> None:
    if suppression.remaining([finding], suppression.parse(settings().suppress), (sources or Sources({})).text):
        session.announce(finding.kind, finding.kernel, finding.address, "\n".join(lines))


def refuse(name: str, failure: Failure) -> Failure:
    """Many programs never ask whether a launch was accepted, so under `--check` one that was not is a finding."""
    if not settings().check:
        return failure
    cause = str(failure) or Status(failure.status).name.lower().replace("_", " ")
    announce(Finding("refused-launch", name, 0, cause), [f"refused-launch: {shortened(name)} never ran: {cause}"])
    return Failure(failure.status)
