"""`warplens explain`: what a kernel or an instruction does, without running it."""

import json
import math
from pathlib import Path

import click

from warplens.api.kernel import Kernel
from warplens.cli import values
from warplens.cli.options import Input, LaunchFlags, takes_input, takes_json, takes_launch
from warplens.program.arch import Arch
from warplens.views import explanation as view
from warplens.views import reference
from warplens.views.terminal import show, wrapped


@click.command()
@takes_input
@takes_launch
@click.option("--why", metavar="ADDRESS", help="Say in sentences what one instruction waits for.")
@click.option("--only", multiple=True, type=click.Choice(list(view.SECTIONS)), help="Show just these parts.")
@click.option("--compare", metavar="ARCH,ARCH", help="Show what the kernel becomes on several architectures.")
@click.option("--editable", is_flag=True, help="Print a listing with control words, to edit and load again.")
@takes_json
def explain(
    source: Input,
    launch: LaunchFlags,
    why: str | None,
    only: tuple[str, ...],
    compare: str | None,
    editable: bool,
    as_json: bool,
) -> None:
    """Explain kernels without running them: dependencies, live ranges, occupancy, carries and collectives.

    FILE may also be an instruction, such as IADD3.X. Occupancy is for --block and --shared-mem.
    """
    if reference.MNEMONIC.fullmatch(source.file) and not Path(source.file).exists():
        show(reference.lines(source.file, Arch.parse(source.arch) if source.arch else None))
        return
    block = math.prod(values.dimensions(launch.block)) if launch.block else None
    kernels = [kernel for arch in (compare.split(",") if compare else [None]) for kernel in source.kernels(arch)]
    if as_json:
        click.echo(json.dumps({"kernels": [kernel.explain(block, launch.shared_mem).as_dict() for kernel in kernels]}))
    elif why:
        _why(kernels, values.address(why))
    elif compare:
        for symbol in dict.fromkeys(kernel.symbol for kernel in kernels):
            show(view.comparison([kernel.internal.analysis() for kernel in kernels if kernel.symbol == symbol]))
            click.echo()
    else:
        for number, kernel in enumerate(kernels):
            if number:
                click.echo()
            if editable:
                click.echo(kernel.explain(block, launch.shared_mem).editable(), nl=False)
            else:
                show(view.sections(kernel.internal.analysis(block, launch.shared_mem), kernel.internal.sources, only))


def _why(kernels: list[Kernel], address: int) -> None:
    having = [kernel for kernel in kernels if address in kernel.internal.info.code.index_at]
    for kernel in having or kernels[:1]:
        analysis = kernel.internal.analysis()
        line = analysis.line(address)
        show(wrapped(f"in {kernel.internal.info.title}:") if len(kernels) > 1 else ())
        show(view.why(analysis, line, kernel.internal.sources))
