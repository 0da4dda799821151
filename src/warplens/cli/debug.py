"""`warplens debug`: the debugger in a terminal, or behind an editor."""

import itertools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from warplens.cli.options import Input, LaunchFlags, takes_input, takes_launch, to_stderr
from warplens.errors import InputError
from warplens.views.debugger_commands import Commands

_Output = Callable[[str], object]
_takes_commands = click.option(
    "--ex", multiple=True, metavar="COMMAND", help="A debugger command to run first, such as 'break 12'."
)
_takes_floats = click.option("--floats", is_flag=True, help="Count the births of NaNs and infinities as findings.")


class _DebugVerb(click.Command):
    """With `--dap`, the other words are parsed only when the editor starts the launch, and it may give its own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = list(itertools.takewhile(lambda word: word != "--", args))
        if "--dap" in options and {"-h", "--help"}.isdisjoint(options):
            args.remove("--dap")
            _serve_editor(args)
            ctx.exit()
        return super().parse_args(ctx, args)


@click.command(cls=_DebugVerb)
@takes_input
@takes_launch
@_takes_commands
@_takes_floats
@click.option("--dap", is_flag=True, expose_value=False, help="Serve an editor, by the Debug Adapter Protocol.")
def debug(source: Input, launch: LaunchFlags, ex: tuple[str, ...], floats: bool) -> None:
    """Step through a kernel, forwards and backwards."""
    from warplens.views.debugger import DebuggerApp

    keywords = launch.keywords()
    kernel = source.only_kernel()
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("the debugger needs a terminal; `warplens trace` prints the steps instead")
    printed: list[str] = []
    debugger = kernel.debug(**keywords, floats=floats, output=printed.append)
    DebuggerApp(debugger, kernel.internal.sources, tuple(filter(str.strip, ex))).run()
    to_stderr("".join(printed))


def _open_launch(words: Sequence[str], output: _Output) -> tuple[Commands, Path]:
    """Start a debugger from the words of a command line, and run the commands among them."""

    @click.command(add_help_option=False)
    @takes_input
    @takes_launch
    @_takes_commands
    @_takes_floats
    def start(source: Input, launch: LaunchFlags, ex: tuple[str, ...], floats: bool) -> tuple[Commands, Path]:
        if source.file == "-":
            raise InputError("standard input belongs to the editor; give a file")
        kernel = source.only_kernel()
        commands = Commands(kernel.debug(**launch.keywords(), floats=floats, output=output), kernel.internal.sources)
        for line in filter(str.strip, ex):
            commands.run(line)
        return commands, Path(source.file)

    try:
        started: tuple[Commands, Path] = start.main(words, "warplens debug", standalone_mode=False)
    except click.ClickException as error:
        raise InputError(error.format_message()) from None
    return started


def _serve_editor(words: Sequence[str]) -> None:
    """Speak the protocol on the standard streams. Anything else that is printed meanwhile goes to standard error."""
    from warplens.views.dap.connection import Connection
    from warplens.views.dap.server import DebugAdapter

    with open(os.dup(1), "wb") as outgoing:
        os.dup2(2, 1)
        DebugAdapter(Connection(sys.stdin.buffer, outgoing), _open_launch, words).serve()
