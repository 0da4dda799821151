"""The options that the verbs share."""

import functools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from warplens.api.kernel import Kernel
from warplens.api.module import Module, build_options, read_module
from warplens.cli import values
from warplens.cli.messages import note
from warplens.errors import InputError, KernelFault
from warplens.launch.output import write_unchanged
from warplens.readers import limits
from warplens.readers.listing import rows
from warplens.readers.saved_launch import is_archive
from warplens.views.terminal import safe

if TYPE_CHECKING:
    from warplens.api.capture import SavedLaunch

_Verb = Callable[..., Any]
ANY_INPUT = click.Path(readable=False)
"""An argument that shells complete as a path. Click does not check it, since it may be an instruction or `-`."""
_LIBRARY_NAMESPACES = ("cub::", "thrust::", "cuda::")


def _pair(text: str, option: str, form: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"can't read {option} {text!r}; expected {form}")
    return name, value


def print_from_kernel(stream: TextIO, text: str) -> None:
    """Write a kernel's `printf` output. A file or a pipe gets the exact bytes; elsewhere control codes are escaped."""
    try:
        is_data = not os.isatty(stream.fileno())
    except OSError:  # The stream has no descriptor, as in a notebook.
        is_data = False
    write_unchanged(stream, text if is_data else safe(text, keep_bytes=True))


def to_stderr(text: str) -> None:
    print_from_kernel(sys.stderr, text)


@dataclass(frozen=True)
class Input:
    """The options that say what to read, and how to compile it."""

    file: str
    kernel: str | None
    arch: str | None
    include: tuple[str, ...]
    define: tuple[str, ...]
    option: tuple[str, ...]
    compiler: str | None

    @property
    def is_pasted(self) -> bool:
        """Whether instructions were given in place of a file's name."""
        if os.path.exists(self.file) or not any(mark in self.file for mark in " ;"):
            return False
        return any(map(rows.looks_like_instruction, self.file.split("\n")))

    @functools.cached_property
    def _content(self) -> str | bytes:
        if self.is_pasted:
            return os.fsencode(self.file)
        if self.file != "-":
            return self.file
        data = sys.stdin.buffer.read(limits.TEXT_BYTES + 1)
        limits.enforce("the size of piped input", len(data), limits.TEXT_BYTES)
        return data

    @functools.cached_property
    def captured(self) -> "SavedLaunch | None":
        """The launch, if the file is a saved one."""
        if not is_archive(self.file):
            return None
        from warplens.api import capture

        return capture.read(self.file)

    def module(self, arch: str | None = None) -> Module:
        macros = {
            name: value if equals else None for name, equals, value in (text.partition("=") for text in self.define)
        }
        build = build_options(self.include, macros, (), self.option, self.compiler or "auto")
        module = read_module(self._content, arch or self.arch, build)
        for text in module.notes:
            note(text)
        return module

    def kernels(self, arch: str | None = None) -> list[Kernel]:
        """The kernel that `--kernel` chooses, or else every kernel."""
        if self.captured:
            return [self.captured.kernel]
        module = self.module(arch)
        if self.kernel is None and not len(module):
            raise InputError("this input has no kernel; for a template, name an instance, as in --kernel 'sum<float>'")
        return module.values() if self.kernel is None else [module[self.kernel]]

    def warm_cache(self, check: bool = False) -> None:
        """Warm an empty cache in the background, if the input is a source, which is slow to compile."""
        if self.file.endswith(".cu"):
            from warplens.dropin import cache_warming

            click.get_current_context().with_resource(cache_warming.in_background(check))

    def only_kernel(self) -> Kernel:
        """The kernel that `--kernel` chooses, or else the input's only one, apart from those of libraries' headers."""
        kernels = self.kernels()
        kernels = [kernel for kernel in kernels if not kernel.name.startswith(_LIBRARY_NAMESPACES)] or kernels
        if len(kernels) > 1:
            names = ", ".join(kernel.short_name for kernel in kernels[:20]) + ", ..." * (len(kernels) > 20)
            raise InputError(f"this input has {len(kernels)} kernels; choose one with --kernel: {names}")
        return kernels[0]


@dataclass(frozen=True)
class LaunchFlags:
    """The options that describe a launch, as they were typed. `captured` is set if the input is a saved launch."""

    args: tuple[str, ...]
    grid: str
    block: str | None
    shared_mem: int
    cooperative: bool
    threads: int | None
    max_instructions: int | None
    stack_size: int | None
    cluster: str | None
    schedule: int | None
    constant: tuple[str, ...]
    set: tuple[str, ...]
    captured: "SavedLaunch | None" = None

    @property
    def given(self) -> bool:
        return self.block is not None or bool(self.args or self.set or self.captured)

    def refuse_false_fault(self, kind: str) -> None:
        """Refuse a captured launch whose fault comes from something that its file does not have."""
        if self.captured:
            from warplens.api import unsaved

            unsaved.refuse_false_fault(self.captured.stored, kind, self.max_instructions)

    def blind_spots(self) -> list[str]:
        """Describe the faults that a check of a saved launch can't find."""
        if not self.captured:
            return []
        from warplens.api import capture

        return capture.blind_spots(self.captured.stored)

    def keywords(self) -> dict[str, Any]:
        """Parse the options into the keywords of a kernel's call."""
        if self.captured:
            shape = (self.block, self.grid != "1", self.cluster, self.shared_mem, self.cooperative, self.stack_size)
            if any(shape) or self.args or self.set or self.constant:
                raise InputError("a saved launch has its own block and arguments, and its own grid and memory")
            free = {"threads": self.threads, "max_instructions": self.max_instructions, "schedule": self.schedule}
            return self.captured.runnable_keywords() | free | {"registers": None}
        if self.block is None and not self.set:
            raise InputError("give the number of threads in a block, as in --block 64")
        banks = (_pair(text, "--constant", "BANK=FILE or BANK=BUFFER") for text in self.constant)
        registers = (_pair(text, "--set", "REGISTER=VALUE") for text in self.set)
        return {
            "grid": values.dimensions(self.grid),
            "block": values.dimensions(self.block or "1"),
            "args": [values.argument(text, position) for position, text in enumerate(self.args)],
            "shared_mem": self.shared_mem,
            "cooperative": self.cooperative,
            "threads": self.threads,
            "max_instructions": self.max_instructions,
            "stack_size": self.stack_size,
            "cluster": self.cluster and values.dimensions(self.cluster),
            "schedule": self.schedule,
            "constants": {values.number(bank): _bank(data) for bank, data in banks},
            "registers": {name: _register(text, i) for i, (name, text) in enumerate(registers)} or None,
        }


def as_words(flags: Input | LaunchFlags) -> list[str]:
    """Turn parsed options back into the words of a command line."""
    words: list[str] = []
    for field in fields(flags):
        value = getattr(flags, field.name)
        option = f"--{field.name.replace('_', '-')}"
        if value and field.name not in ("file", "args", "captured"):
            values = value if isinstance(value, tuple) else (value,)
            words += [option] if value is True else (f"{option}={each}" for each in values)
    return words


def _bank(text: str) -> object:
    if Path(text).is_file() and not text.endswith(".npy"):
        with open(text, "rb") as file:
            return file.read(limits.MIB)
    return values.argument(text, 0)


def _register(text: str, position: int) -> object:
    return (
        [values.number(lane) for lane in text.split(",")]
        if "," in text and "[" not in text
        else values.argument(text, position)
    )


_INPUT = [
    click.argument("file", type=ANY_INPUT),
    click.option("--kernel", "-k", metavar="NAME", help="The kernel: its plain or mangled name, or 'name<arguments>'."),
    click.option("--arch", metavar="ARCH", help="The architecture to compile for or to choose, such as sm_86."),
    click.option("--include", "-I", multiple=True, metavar="DIR", help="A folder of headers."),
    click.option("--define", "-D", multiple=True, metavar="NAME[=VALUE]", help="A macro."),
    click.option("--option", "-X", multiple=True, metavar="OPTION", help="An option for the compiler, such as -G."),
    click.option("--compiler", metavar="NAME", help="nvcc, nvrtc or an nvcc's path. [default: nvcc if it can run]"),
]
_LAUNCH = [
    click.argument("args", nargs=-1, metavar="[-- ARG...]"),
    click.option("--grid", default="1", metavar="X[,Y[,Z]]", help="Blocks in the grid. [default: 1]"),
    click.option("--block", metavar="X[,Y[,Z]]", help="Threads in a block."),
    click.option("--cluster", metavar="X[,Y[,Z]]", help="Blocks in a cluster, if the kernel does not fix that."),
    click.option("--shared-mem", type=int, default=0, metavar="BYTES", help="Dynamic shared memory."),
    click.option("--cooperative", is_flag=True, help="Keep every block running, so that the grid can synchronize."),
    click.option("--threads", type=int, metavar="N", help="Host threads; 1 is deterministic. [default: all cores]"),
    click.option("--max-instructions", type=int, metavar="N", help="Fault after this many warp instructions."),
    click.option("--stack-size", type=int, metavar="BYTES", help="Each thread's stack, for deep recursion."),
    click.option("--schedule", type=int, metavar="SEED", help="Run warps, branch sides and copies in a seeded order."),
    click.option("--constant", multiple=True, metavar="BANK=FILE", help="The data of a constant bank, for a listing."),
    click.option("--set", multiple=True, metavar="REG=VALUE", help="Run a fragment, with a register starting so."),
]


def _bundled(name: str, bundle: type[Input | LaunchFlags], decorators: list[Any]) -> Callable[[_Verb], _Verb]:
    """Make a decorator that adds some options to a verb, and passes their values as one object called `name`."""

    def decorate(verb: _Verb) -> _Verb:
        @functools.wraps(verb)
        def wrapper(**given: Any) -> Any:
            if bundle is LaunchFlags:
                given["captured"] = given["source"].captured
            own = bundle(**{field.name: given.pop(field.name) for field in fields(bundle)})
            try:
                return verb(**{name: own}, **given)
            except KernelFault as fault:
                if isinstance(own, LaunchFlags):
                    own.refuse_false_fault(fault.kind)
                raise

        return functools.reduce(lambda inner, decorator: decorator(inner), reversed(decorators), wrapper)

    return decorate


takes_input = _bundled("source", Input, _INPUT)
takes_launch = _bundled("launch", LaunchFlags, _LAUNCH)
takes_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
