"""The `warplens` command."""

import os
import sys
from collections.abc import Sequence

import click

from warplens.cli import explain, inspect, run
from warplens.cli.options import BAD_INPUT, FINDINGS
from warplens.errors import Error, KernelFault
from warplens.views.terminal import safe

_INTERRUPTED, _BROKEN_PIPE = 130, 141


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="warplens")
def command() -> None:
    """Run NVIDIA GPU machine code on a CPU, bit for bit, and see what the hardware hides.

    FILE is CUDA C++, PTX, a cubin, a binary that holds some, or a listing; `-` reads standard input.

    Exit status: 0 fine, 1 findings or a kernel fault, 2 bad input or unsupported.
    """


for verb in (run.run, explain.explain, explain.check, inspect.list_kernels, inspect.doctor):
    command.add_command(verb)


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
