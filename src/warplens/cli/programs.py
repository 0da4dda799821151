"""Run a user's program, for `exec` and `capture`."""

import os
import signal
import subprocess

import click

from warplens.errors import InputError

takes_program = click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
takes_launches = click.option(
    "--launch", multiple=True, metavar="NAME|N", help="Save a kernel's first, or the Nth from 0. [default: *]"
)


def run(program: tuple[str, ...], environment: dict[str, str]) -> int:
    """Run a program and return its status as a shell would.

    Signals that ask for termination are forwarded, except for a terminal's Ctrl-C, which reaches the program anyway.
    """
    try:
        process = subprocess.Popen(program, env=os.environ | environment)
    except OSError as error:
        raise InputError(f"can't run {program[0]}: {error.strerror}") from None

    def forward(number: int, frame: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():
            process.send_signal(number)

    before = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    status = process.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _is_in_foreground() -> bool:
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
