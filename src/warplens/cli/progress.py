"""A progress bar for launches that take a while."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from warplens.launch.request import Progress
from warplens.views.terminal import console

_QUIET_SECONDS = 1.0


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    start = time.monotonic()
    shown = list[Any]()

    def update(finished: int, blocks: int, instructions: int) -> None:
        if not shown and time.monotonic() - start > _QUIET_SECONDS:
            from rich import progress

            columns = progress.SpinnerColumn(), progress.BarColumn(), progress.TextColumn("{task.description}")
            bar = progress.Progress(
                *columns, console=console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
            )
            shown.extend([stack.enter_context(bar), bar.add_task("", total=blocks)])
        if shown:
            text = f"{finished:,} of {blocks:,} blocks, {instructions:,} warp instructions"
            shown[0].update(shown[1], completed=finished, description=text)

    with ExitStack() as stack:
        yield update if sys.stderr.isatty() else None
