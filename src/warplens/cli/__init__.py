"""The `warplens` command."""

import importlib
import os
import sys
from collections.abc import Sequence

import click

from warplens.cli.options import BAD_INPUT, FINDINGS
from warplens.errors import Error, KernelFault
from warplens.views.terminal import safe

_INTERRUPTED, _BROKEN_PIPE = 130, 141


_VERBS = {"run": "run", "explain": "explain", "check": "check", "trace": "trace", "debug": "trace", "report": "trace"}
_VERBS |= {"list": "inspect", "doctor": "inspect", "exec": "exec", "time": "time"}


class _Verbs(click.Group):
    """Imports a verb's module only when the verb is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        found = vars(importlib.import_module(f"{__name__}.{_VERBS[cmd_name]}")).values() if cmd_name in _VERBS else ()
        return next((verb for verb in found if isinstance(verb, click.Command) and verb.name == cmd_name), None)


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="warplens")
def command() -> None:
    """Run NVIDIA GPU machine code on a CPU, bit for bit, and see what the hardware hides.

    FILE is CUDA C++, PTX, a cubin, a binary that holds some, or a listing; `-` reads standard input.

    Exit status: 0 fine, 1 findings or a kernel fault, 2 bad input or unsupported.
    """


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        status = command.main(argv, prog_name="warplens", standalone_mode=False)
        sys.stdout.flush()
        return int(status or 0)
    except click.ClickException as error:
        error.show()
        return BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        click.echo("interrupted", err=True)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except (Error, OSError, MemoryError) as error:
        label = click.style("fault:" if isinstance(error, KernelFault) else "error:", fg="red", bold=True)
        click.echo(f"{label} {safe(str(error) or 'out of memory')}", err=True)
        return FINDINGS if isinstance(error, KernelFault) else BAD_INPUT
