"""The cell magics `%%cuda` and `%%sass`."""

import argparse
import contextlib
import shlex
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.display import display

from warplens.api.module import loads
from warplens.errors import Error
from warplens.notebook import crashes, programs
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools
from warplens.timing import gpu

_FINDINGS = 1
_CHECKS = ("floats", "leaks", "undefined-stores")
"""The flags of `exec` that add to its check."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage()}`{self.prog}?` explains the options.")

    def parse(self, line: str) -> argparse.Namespace:
        """Parse a magic's line. The word after `-c` is its value even if it looks like an option."""
        try:
            words = iter(shlex.split(line))
            joined = [f"-c={next(words, '')}" if word in ("-c", "--compiler-args") else word for word in words]
            return self.parse_args(joined)
        except ValueError as error:
            self.error(str(error))


_CUDA = _Parser("%%cuda", add_help=False)
_CUDA.add_argument("--check", action="store_true")
for _flag in _CHECKS:
    _CUDA.add_argument(f"--{_flag}", action="store_true")
_CUDA.add_argument("--time", "--profile", "-p", action="store_true")
_CUDA.add_argument("--report", action="store_true")
_CUDA.add_argument("--launches", metavar="NAME")
_CUDA.add_argument("--arch", default="sm_90a")
_CUDA.add_argument("--compiler-args", "-c", type=shlex.split, default=[], metavar="TEXT")
_SASS = _Parser("%%sass", add_help=False)
_SASS.add_argument("--arch")
_SASS.add_argument("--text", action="store_true")


@contextlib.contextmanager
def _without_traceback() -> Iterator[None]:
    """Show one of our errors or an interruption as one line, which still stops a run of all cells."""
    try:
        yield
    except (Error, OSError) as error:
        raise UsageError(str(error)) from None
    except KeyboardInterrupt:
        raise UsageError("the cell was interrupted") from None


class CellMagics:
    """The magics of one IPython shell."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def cuda(self, line: str, cell: str) -> None:
        """Build a cell of CUDA C++ that has a `main`, and run it with warplens as its GPU.

        --check             Watch every launch, and show the findings.
        --floats            As --check, and find where NaNs and infinities are born.
        --leaks             As --check, and report memory that is never freed.
        --undefined-stores  As --check, and report unwritten values as they are stored.
        --time              Show each kernel's predicted time.
        --report            Show the report of each kernel's first launch.
        --launches NAME     Keep each kernel's first launch, in a list of this name.
        --arch ARCH         The GPU to build for and to stand in for; sm_90a by default.
        -c TEXT             More options for nvcc, as in -c "-O3 -DN=4".
        """
        options = _CUDA.parse(line)
        if options.launches and not options.launches.isidentifier():
            _CUDA.error(f"--launches needs the name of a variable, not {options.launches!r}")
        checks = [f"--{name}" for name in _CHECKS if getattr(options, name.replace("-", "_"))]
        options.check |= bool(checks)
        flags = [*checks, *(f"--{name}" for name in ("check", "time") if getattr(options, name))]
        with _without_traceback(), tools.scratch_folder() as folder:
            arch = Arch.parse(options.arch)
            source = folder / f"In[{self._shell.displayhook.prompt_count}].cu"
            program = programs.build(cell, source, arch, options.compiler_args)
            saved = folder / "launches" if options.report or options.launches else None
            status = programs.run(program, ["--arch", options.arch, *flags], saved)
            cause = crashes.describe(status, program, source)
            launches = programs.saved_launches(saved) if saved else []
            if options.launches:
                self._shell.user_ns[options.launches] = launches
            for launch in launches if options.report else ():
                display(launch.report(gpu=gpu.for_arch(arch) if options.time else None, output=len))
        if status and not (options.check and status == _FINDINGS):
            print(f"the program's exit status is {status}{cause}", file=sys.stderr)

    def sass(self, line: str, cell: str) -> None:
        """Explain a pasted listing.

        --arch ARCH  The listing's architecture, if it does not say and the guess is wrong.
        --text       Print the explanation, in place of the interactive page.
        """
        options = _SASS.parse(line)
        with _without_traceback():
            module = loads(cell, options.arch)
            for note in module.notes:
                print(f"note: {note}")
            for explanation in (kernel.explain() for kernel in module.values()):
                (print if options.text else display)(explanation)
