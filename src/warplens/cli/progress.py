"""A progress bar for work that takes a while. It is shown only on a terminal."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from warplens.launch.request import Progress
from warplens.views.terminal import console

_QUIET_SECONDS = 1.0


@contextmanager
def _bar() -> Iterator[Callable[[int, int, str], None]]:
    start = time.monotonic()
    shown = list[Any]()

    def update(done: int, total: int, text: str) -> None:
        if not shown and done < total and sys.stderr.isatty() and time.monotonic() - start > _QUIET_SECONDS:
            from rich import progress

            columns = progress.SpinnerColumn(), progress.BarColumn(), progress.TextColumn("{task.description}")
            bar = progress.Progress(
                *columns, console=console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
            )
            shown.extend([stack.enter_context(bar), bar.add_task("", total=total)])
        if shown:
            shown[0].update(shown[1], completed=done, description=text)

    with ExitStack() as stack:
        yield update


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """Yield a launch's `progress` callback, or None if standard error is no terminal."""

    def update(finished: int, blocks: int, instructions: int) -> None:
        show(finished, blocks, f"{finished:,} of {blocks:,} blocks, {instructions:,} warp instructions")

    with _bar() as show:
        yield update if sys.stderr.isatty() else None


@contextmanager
def counting(things: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function that advances a bar. Call it once for each of `total` things."""
    numbers = itertools.count(1)

    def count_one() -> None:
        done = next(numbers)
        show(done, total, f"{done:,} of {total:,} {things}")

    with _bar() as show:
        yield count_one
