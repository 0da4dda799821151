"""Serve one call from the program, so that nothing which happens meanwhile corrupts the model or gets lost.

`loading.dispatch` has already set the interpreter's own state aside. This module defers the program's signal handlers,
and decides what a call returns when a wait in it is interrupted.
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any, ParamSpec

from warplens.dropin import call_kinds
from warplens.dropin.host import garbage, signal_handlers
from warplens.dropin.host.signal_handlers import WaitInterrupted
from warplens.dropin.loading import state
from warplens.dropin.model.system import System
from warplens.dropin.session import say
from warplens.dropin.status import Failure, Status

_P = ParamSpec("_P")
_UNWINDING_SECONDS = 5
"""How long native code gets to return to Python after an interrupted wait, before its calls begin to fail."""


def as_c_function(
    system: System, symbol: str, function: Callable[[tuple[Any, ...]], int], status_of: Callable[[Exception], int]
) -> Callable[..., int]:
    """Wrap `function`, which takes a call's arguments, for ctypes. `status_of` gives the status for an exception."""
    submits_work = call_kinds.submits_work(symbol)
    if not state.is_embedded() and call_kinds.cleans_up(symbol):
        function = _tolerating_faults(system, symbol, function)
    if submits_work and (clock := system.timeline.simulated_clock):
        function = clock.traced(symbol, function)

    @signal_handlers.deferred_in
    def serve(*arguments: Any) -> int:
        try:
            if signal_handlers.wait_abandoned_at and _is_in_interrupted_operation() and submits_work:
                return 0
            return function(arguments)
        except WaitInterrupted:
            _abandon_wait(system, submits_work)
            return 0
        except Exception as error:
            return status_of(error)
        except BaseException as error:  # Another thread has raised this in the caller's.
            signal_handlers.raise_later(error)
            return status_of(Failure(Status.LAUNCH_TIMEOUT))

    return serve


def _tolerating_faults(system: System, symbol: str, function: Callable[[Any], int]) -> Callable[[Any], int]:
    """PyTorch aborts if a call from a destructor fails, so there such a call leaves the failure to a later one.

    The next call that does other work reports a fault, and the end of a capture reports that it was invalidated.
    """
    orders_release = call_kinds.orders_release(symbol)

    def tolerant(arguments: Any) -> int:
        thread = system.timeline.thread
        before, thread.ignores_faults = thread.ignores_faults, system.has_pytorch
        try:
            return function(arguments)
        except Failure as failure:
            if orders_release and thread.ignores_faults and failure.status == Status.CAPTURE_INVALIDATED:
                return 0
            raise
        finally:
            thread.ignores_faults = before

    return tolerant


def _abandon_wait(system: System, submits_work: bool) -> None:
    """Return success early, because an error would take the place of the handler's exception.

    The GPU's work goes on, and a later wait finds it finished. Only the operation that the program's line was in the
    middle of is dropped, as with any function that an exception interrupts.
    """
    say("a signal interrupted a wait for the GPU, so the operation that waited is not complete", once=True)
    signal_handlers.wait_abandoned_at = signal_handlers.wait_abandoned_at or time.monotonic()
    system.withdraw_last_command(is_own_command=submits_work)


def _is_in_interrupted_operation() -> bool:
    """Whether native code is going on after an interrupted wait, with results that never arrived."""
    abandoned_at = signal_handlers.wait_abandoned_at
    if not (abandoned_at and signal_handlers.pending_exception()):
        return False
    if time.monotonic() - abandoned_at > _UNWINDING_SECONDS:
        raise Failure(Status.LAUNCH_TIMEOUT)
    return True


def like_a_call(function: Callable[_P, None]) -> Callable[_P, None]:
    """Give the same protection to a function that Python code calls directly. It cleans up after `WaitInterrupted`."""

    @signal_handlers.deferred_in
    def protected(*arguments: _P.args, **keywords: _P.kwargs) -> None:
        garbage.suspend()
        try:
            function(*arguments, **keywords)
        except WaitInterrupted:
            assert signal_handlers.pending_exception()
        finally:
            garbage.resume()

    @functools.wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> None:
        __tracebackhide__ = True
        try:
            protected(*arguments, **keywords)
        finally:
            signal_handlers.deliver(sys._getframe())  # noqa: SLF001

    return call
