"""The `warplens` command."""

import difflib
import functools
import importlib
import os
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from warplens.cli.examples import EXAMPLES, epilog
from warplens.cli.messages import BAD_INPUT, FINDINGS, note, warn
from warplens.errors import ArgumentWarning, Error, KernelFault
from warplens.views.terminal import safe

_INTERRUPTED = 130
_BROKEN_PIPE = 141


# The module that defines each verb. Most verbs have a module of their own.
_VERBS = {verb: verb for verb in EXAMPLES} | {
    "report": "trace",
    "list": "inspect",
    "doctor": "inspect",
}


class _Verbs(click.Group):
    """Imports a verb's module only when the verb is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _VERBS:
            return None
        found = vars(importlib.import_module(f"{__name__}.{_VERBS[cmd_name]}")).values()
        verb = next(verb for verb in found if isinstance(verb, click.Command) and verb.name == cmd_name)
        verb.epilog = epilog(cmd_name)
        return verb

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        word = args[0]
        if word not in _VERBS and not word.startswith("-") and not ctx.resilient_parsing:
            close = difflib.get_close_matches(word, _VERBS, 1)
            meant = (
                f"warplens explain {shlex.quote(word)}" if os.path.exists(word) else close and f"warplens {close[0]}"
            )
            ctx.fail(f"there is no verb {word!r}" + (f"; did you mean `{meant}`?" if meant else ""))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        """Handle a closed pipe here. Click and Rich would exit with status 1, which means findings."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            return _end_quietly()
        except SystemExit as request:
            if isinstance(request.__context__, BrokenPipeError):
                return _end_quietly()
            raise


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="warplens")
def command() -> None:
    """Run NVIDIA GPU machine code on a CPU, bit for bit, and see what the hardware hides.

    FILE is CUDA C++, PTX, a cubin, a binary that holds some, a listing or a saved launch; `-` reads standard input.

    Exit status: 0 fine, 1 findings or a kernel fault, 2 bad input or unsupported.
    """


def main(argv: Sequence[str] | None = None) -> int:
    _prepare_streams()
    try:
        with warnings.catch_warnings():
            _show_argument_warnings()
            status = command.main(argv, prog_name="warplens", standalone_mode=False)
        sys.stdout.flush()
        return int(status or 0)
    except click.ClickException as error:
        return _refuse_usage(error)
    except (click.Abort, KeyboardInterrupt):
        click.echo("interrupted", err=True)
        return _INTERRUPTED
    except BrokenPipeError:
        return _end_quietly()
    except KernelFault as fault:
        return _fail("fault", str(fault), FINDINGS)
    except (Error, OSError, MemoryError) as error:
        return _fail("error", str(error) or "out of memory", BAD_INPUT)
    except ModuleNotFoundError as error:  # The light install lacks the packages that capturing does not need.
        return _fail("error", f"this needs the package {error.name}; install warplens with its dependencies", BAD_INPUT)


def _refuse_usage(error: click.ClickException) -> int:
    """Print one of Click's errors in the style of ours. If no verb was given, Click's message is the help."""
    context = error.ctx if isinstance(error, click.UsageError) else None
    text = error.format_message()
    if not context or text.startswith("Usage:"):
        error.show()
        return BAD_INPUT
    if isinstance(error, click.NoSuchOption) and re.match(r"-[\d.]", error.option_name):
        text = "a negative number reads as an option; put `--` before the kernel's arguments"
    _fail("error", text[0].lower() + text[1:].removesuffix("."), BAD_INPUT)
    note(f"`{context.command_path} --help` has the options")
    return BAD_INPUT


def _fail(label: str, text: str, status: int) -> int:
    click.echo(click.style(f"{label}:", fg="red", bold=True) + f" {safe(text)}", err=True)
    return status


def _prepare_streams() -> None:
    """Replace standard streams that were closed at start-up, and make the output accept any character."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")


def _end_quietly() -> int:
    """After a broken pipe, discard the output, so that flushing the buffers at exit does not fail again."""
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return _BROKEN_PIPE


def _show_argument_warnings() -> None:
    """Print each `ArgumentWarning` once, even if a verb prepares the launch several times."""
    show_other = warnings.showwarning
    show_once = functools.cache(warn)

    def show(message: Warning | str, category: type[Warning], *rest: Any, **keywords: Any) -> None:
        if issubclass(category, ArgumentWarning):
            show_once(str(message))
        else:
            show_other(message, category, *rest, **keywords)

    warnings.simplefilter("always", ArgumentWarning)
    warnings.showwarning = show
