"""`warplens list` and `warplens doctor`."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

import click

from warplens import cache
from warplens.cli.options import Input, takes_input, takes_json
from warplens.encoding.table import table_of
from warplens.errors import InputError
from warplens.native.host import host
from warplens.program.arch import Arch
from warplens.readers import Build, cuda
from warplens.readers.toolchain import tools
from warplens.views.terminal import safe


@click.command("list")
@takes_input
@takes_json
def list_kernels(source: Input, as_json: bool) -> None:
    """List the kernels, with their architectures and resources."""
    if saved := source.captured:
        kernels, archs = [saved.kernel], [saved.kernel.arch]
    else:
        module = source.module()
        kernels, archs = module.values() if source.kernel is None else [module[source.kernel]], list(module.archs)
    rows = [
        {
            "name": k.name,
            "short_name": k.short_name,
            "symbol": k.symbol,
            "arch": k.arch,
            "registers": k.registers,
            "shared": k.shared_bytes,
            "stack": k.stack_bytes,
        }
        for k in kernels
    ]
    if as_json:
        click.echo(json.dumps({"archs": archs, "kernels": rows}))
        return
    lines = [click.style(f"{'arch':8}{'registers':>10}{'shared':>8}{'stack':>7}  kernel", bold=True)]
    for kernel in kernels:
        registers, shared, stack = (
            "?" if n is None else n for n in (kernel.registers, kernel.shared_bytes, kernel.stack_bytes)
        )
        lines.append(f"{kernel.arch:8}{registers:>10}{shared:>8}{stack:>7}  {safe(kernel.internal.info.title)}")
    click.echo("\n".join(lines))


def _cubin_readers(arch: Arch) -> str:
    """Describe what decodes an architecture's cubins. Raise `InputError` if nothing does."""
    try:
        return f"{tools.nvdisasm(arch)}" + (", for what warplens's own tables lack" if table_of(arch) else "")
    except InputError:
        if table_of(arch):
            return "warplens's own tables, but no nvdisasm for what they lack"
        raise


class _Tool(NamedTuple):
    """A row of `doctor`. `detail` says where the tool is, or how to get it."""

    archs: str
    input: str
    found: bool
    detail: str


def _tools() -> Iterator[_Tool]:
    finders: dict[str, Callable[[Arch], object]] = {
        "cubins": _cubin_readers,
        "CUDA C++": lambda arch: cuda.choose(arch, Build()).path,
        "PTX": lambda arch: tools.library("nvJitLink", arch),
    }
    for archs, arch in (("sm_75 and later", Arch(90)), ("sm_50 to sm_72", Arch(52))):
        for form, find in finders.items():
            try:
                yield _Tool(archs, form, True, str(find(arch)))
            except InputError as error:
                yield _Tool(archs, form, False, str(error))


@click.command()
@takes_json
def doctor(as_json: bool) -> None:
    """Show which of NVIDIA's tools were found, and which to add."""
    folder = str(cache.folder())
    if as_json:
        click.echo(json.dumps({"tools": [tool._asdict() for tool in _tools()], "cpu": host().cpu, "cache": folder}))
        return
    for archs, group in itertools.groupby(_tools(), lambda tool: tool.archs):
        click.secho(archs, bold=True)
        for tool in group:
            state = click.style("found  ", fg="green") if tool.found else click.style("missing", fg="yellow")
            click.echo(f"  {tool.input:9}{state}  {safe(tool.detail)}")
    click.echo(f"Listings need no tools.\nCode is compiled for {host().cpu}, and cached in {safe(folder)}.")
