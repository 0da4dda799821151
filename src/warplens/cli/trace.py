"""`warplens trace` and `report`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from warplens.api.trace import record_plainly
from warplens.cli import values
from warplens.cli.messages import note
from warplens.cli.options import Input, LaunchFlags, takes_input, takes_json, takes_launch, to_stderr
from warplens.cli.progress import progress_bar
from warplens.files import replacing
from warplens.launch.launch import Launch
from warplens.launch.request import Request
from warplens.launch.run import Run
from warplens.launch.selection import Selection
from warplens.tracing.history import MAX_STEPS
from warplens.tracing.recording import StepRecorder
from warplens.tracing.steps import Step, StepDecoder
from warplens.views import lanes
from warplens.views import trace as view
from warplens.views.terminal import show

_blocks = click.option(
    "--blocks", default="0", metavar="LIST", help="Blocks to watch, as in 0,4-7 or all. [default: 0]"
)
_warps = click.option("--warps", default="all", metavar="LIST", help="Warps to watch in each. [default: all]")


def _details(step: Step) -> dict[str, Any]:
    masks = {key: getattr(step, key) for key in ("block", "warp", "address", "active", "executed", "alive", "text")}
    writes = {name: lanes.tolist() for name, lanes in step.writes.items()}
    return masks | {"writes": writes, "paths": [path._asdict() for path in step.paths], "barriers": step.barriers}


def _stream(launch: Launch, chosen: Selection, detailed: bool) -> None:
    """Print each step as a line of JSON while the launch runs."""
    decoder = StepDecoder(launch)
    line = '{"block": %d, "warp": %d, "address": %d, "active": %d, "executed": %d}\n'
    recorder = StepRecorder(launch, chosen)
    for chunk in recorder.chunks(Run(launch, recorder)):
        if detailed:
            sys.stdout.writelines(json.dumps(_details(step)) + "\n" for step in decoder.steps(chunk))
            continue
        rows = chunk.entries[decoder.is_listed[chunk.entries["pc"]]]
        rows["pc"] = decoder.addresses[rows["pc"]]
        sys.stdout.write("".join(line % row for row in rows[["block", "warp", "pc", "active", "executed"]].tolist()))


@click.command()
@takes_input
@takes_launch
@_blocks
@_warps
@click.option("--full", is_flag=True, help="Don't fold loops. With --json, add values and reconvergence state.")
@click.option("--format", type=click.Choice(lanes.FORMATS), default="auto", help="How to show values.")
@takes_json
def trace(source: Input, launch: LaunchFlags, blocks: str, warps: str, full: bool, format: str, as_json: bool) -> None:
    """Show every step of the chosen warps, lane by lane."""
    keywords = launch.keywords()
    kernel = source.only_kernel()
    with progress_bar() as progress:
        ready = kernel.internal.launch(Request(**keywords, progress=progress, output=to_stderr))
        chosen = Selection(ready, values.choice(blocks), values.choice(warps))
        if as_json:
            _stream(ready, chosen, full)
            return
        recording = record_plainly(ready, chosen, MAX_STEPS)
    show(view.lines(recording.history, recording.omitted, kernel.internal.sources, not full, format))
    if recording.fault:
        raise recording.fault


@click.command()
@takes_input
@takes_launch
@_blocks
@_warps
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    metavar="FILE",
    help="Where to write the page. [default: report.html]",
)
@click.option("--gpu", metavar="NAME", help="Show the predicted time on this GPU, such as h100, in place of a trace.")
def report(source: Input, launch: LaunchFlags, blocks: str, warps: str, output: Path, gpu: str | None) -> None:
    """Write one HTML page about a kernel. With a launch, it has counts and a trace too."""
    kernel = source.only_kernel()
    with progress_bar() as progress:
        if launch.given or gpu:
            chosen: dict[str, Any] = {"blocks": values.choice(blocks), "warps": values.choice(warps)}
            page = kernel.report(**launch.keywords() | chosen, gpu=gpu, progress=progress, output=to_stderr)
        else:
            page = kernel.report()
    with replacing(output, source.file) as file:
        file.write(page.encode())
    note(f"wrote {output}")
