"""`warplens explain`: what a kernel or an instruction does, without running it."""

import json
import math
import os
from typing import Any

import click

from warplens.analysis.explanation import Analysis
from warplens.analysis.facts import Facts
from warplens.api.explanation import Explanation
from warplens.api.kernel import Kernel
from warplens.cli import values
from warplens.cli.options import Input, LaunchFlags, takes_input, takes_json, takes_launch
from warplens.program.arch import Arch
from warplens.readers.listing import reader
from warplens.readers.text import plain
from warplens.views import explanation as view
from warplens.views import one_line, reference
from warplens.views.reading.explainer import Explainer
from warplens.views.sources import Sources
from warplens.views.terminal import show, wrapped


@click.command()
@takes_input
@takes_launch
@click.option("--why", metavar="ADDRESS", help="Say in sentences what one instruction computes, and what it waits for.")
@click.option(
    "--only", multiple=True, type=click.Choice([*view.SECTIONS, *view.ON_REQUEST]), help="Show just these parts."
)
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
    """Explain a kernel or an instruction without running it.

    Show what it computes, its dependencies, live ranges, occupancy and more.

    FILE may also be an opcode, such as IADD3.X, or a whole line in quotes. Occupancy is for --block and --shared-mem.
    """
    arch = Arch.parse(source.arch) if source.arch else None
    if reference.MNEMONIC.fullmatch(source.file) and not os.path.exists(source.file):
        show(reference.lines(source.file, arch))
        return
    is_plain = source.is_pasted and not (as_json or why or only or compare or editable)
    if is_plain and (readings := one_line_readings(source.file, arch)):
        show(one_line.lines(readings))
        return
    block = math.prod(values.dimensions(launch.block)) if launch.block else None
    shared = launch.shared_mem
    if launch.captured:
        block = block or math.prod(launch.captured.keywords["block"])
        shared = shared or launch.captured.keywords["shared_mem"]
    kernels = [kernel for each in (compare.split(",") if compare else [None]) for kernel in source.kernels(each)]
    if as_json:
        click.echo(json.dumps({"kernels": [_as_dict(kernel.explain(block, shared), only) for kernel in kernels]}))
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
                click.echo(kernel.explain(block, shared).editable(), nl=False)
            else:
                show(view.sections(kernel.internal.explainer(block, shared), only))


def _as_dict(explanation: Explanation, only: tuple[str, ...]) -> dict[str, Any]:
    return explanation.as_dict() | ({"pseudocode": explanation.pseudocode()} if "pseudocode" in only else {})


def one_line_readings(text: str, arch: Arch | None) -> list[Explainer]:
    """Analyse a single pasted instruction for the architectures that it looks like, or else for all the others too.

    The result is empty if the text has more than one instruction.
    """
    readings: list[Explainer] = []
    for kernels in reader.read_line(plain(text), arch):
        analyses = [Analysis(kernel, kernel.name, Facts(kernel.code), None, 0) for kernel in kernels]
        readings += (Explainer(analysis, Sources({})) for analysis in analyses)
        if not all(analysis.lines[0].refusal for analysis in analyses):
            break
    return readings


def _why(kernels: list[Kernel], address: int) -> None:
    """Explain the instruction at an address, in each kernel that has one there."""
    having = [kernel for kernel in kernels if address in kernel.internal.info.code.index_at]
    for kernel in having or kernels[:1]:
        explainer = kernel.internal.explainer()
        line = explainer.analysis.line(address)
        show(wrapped(f"in {kernel.internal.info.title}:") if len(kernels) > 1 else ())
        show(view.why(explainer, line))
