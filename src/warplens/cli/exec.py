"""`warplens exec`."""

import os
import signal
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import click

from warplens.cli.options import FINDINGS, note
from warplens.dropin import entry
from warplens.dropin.session import Settings
from warplens.errors import InputError
from warplens.views.terminal import counted, safe


def _run(program: tuple[str, ...], environment: dict[str, str]) -> int:
    """A terminal's Ctrl-C reaches the program by itself. A request to end is passed on."""
    try:
        process = subprocess.Popen(program, env=os.environ | environment)
    except OSError as error:
        raise InputError(f"can't run {program[0]}: {error.strerror}") from None
    handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: lambda *_: process.terminate()}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    status = process.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _show_totals(settings: Settings) -> None:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for line in settings.entries():
        totals[line["kernel"]].update(line["stats"], launches=1)
    for name, counts in totals.items():
        rows = (f"  {key.replace('_', ' '):24}{value:>16,}" for key, value in counts.items())
        click.echo("\n".join([click.style(safe(name), bold=True), *rows]), err=True)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--arch", default="sm_90a", metavar="ARCH", help="The GPU to stand in for. [default: sm_90a]")
@click.option("--check", is_flag=True, help="Watch every launch and copy. With findings, the exit status is 1.")
@click.option("--suppress", multiple=True, metavar="KIND[@PLACE]", help="Leave out known findings.")
@click.option("--stats", is_flag=True, help="Print each kernel's counts at the end.")
@click.option("--capture", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Save launches here.")
@click.option(
    "--launch", multiple=True, metavar="NAME|N", help="Save a kernel's first, or the Nth from 0. [default: *]"
)
@click.option("--threads", type=click.IntRange(1, 1024), metavar="N", help="Host threads for each launch.")
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def execute(
    arch: str,
    check: bool,
    suppress: tuple[str, ...],
    stats: bool,
    capture: Path | None,
    launch: tuple[str, ...],
    threads: int | None,
    program: tuple[str, ...],
) -> int:
    """Run an unchanged CUDA program, with warplens as its GPU."""
    if check and stats:
        raise InputError("a launch runs once, so choose --check or --stats")
    if capture:
        capture.mkdir(parents=True, exist_ok=True)
    saved = str(capture.absolute()) if capture else None
    with tempfile.TemporaryDirectory(prefix="warplens-") as folder:
        settings = Settings(folder, arch, check, stats, suppress, saved, launch, threads)
        status = _run(program, entry.prepare(settings))
        if stats:
            _show_totals(settings)
        found = {tuple(line["finding"]) for line in settings.entries()} if check else set()
    if check:
        note(counted(len(found), "finding") if found else "no findings")
    return FINDINGS if found else status
