"""`warplens list` and `warplens doctor`."""

import json
from collections.abc import Callable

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
    try:
        return f"{tools.nvdisasm(arch)}" + (", for what warplens's own tables lack" if table_of(arch) else "")
    except InputError:
        if table_of(arch):
            return "warplens's own tables, but no nvdisasm for what they lack"
        raise


@click.command()
def doctor() -> None:
    """Show which of NVIDIA's tools were found, and how to get the others."""
    finders: dict[str, Callable[[Arch], object]] = {
        "cubins": _cubin_readers,
        "CUDA C++": lambda arch: cuda.choose(arch, Build()).path,
        "PTX": lambda arch: tools.library("nvJitLink", arch),
    }
    for span, arch in (("sm_75 and later", Arch(90)), ("sm_50 to sm_72", Arch(52))):
        click.secho(span, bold=True)
        for form, find in finders.items():
            try:
                click.echo(f"  {form:9}{click.style('found  ', fg='green')}  {safe(str(find(arch)))}")
            except InputError as error:
                click.echo(f"  {form:9}{click.style('missing', fg='yellow')}  {safe(str(error))}")
    click.echo(
        f"Listings need no tools.\nCode is compiled for {host().cpu}, and cached in {safe(str(cache.folder()))}."
    )
