"""`warplens run`: run a launch, and show its buffers."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from warplens.cli.buffers import buffers_of, save_buffers, takes_save
from warplens.cli.messages import FINDINGS
from warplens.cli.options import Input, LaunchFlags, print_from_kernel, takes_input, takes_json, takes_launch
from warplens.cli.progress import progress_bar
from warplens.views import results
from warplens.views.terminal import counted, safe, show

if TYPE_CHECKING:
    from warplens.api.verdict import Verdict


_CAUSES = "no order of threads was found to give that; a kernel may read a clock or an SM's number, or have a race"


def _verdict(launch: LaunchFlags) -> "Verdict | None":
    if not launch.captured:
        return None
    from warplens.api import verdict

    return verdict.after_run(launch.captured, launch.max_instructions)


def _sentence(verdict: "Verdict") -> str:
    gpu = f"the GPU's ({verdict.name})"
    if verdict.fault:
        return f"the GPU ({verdict.name}) stopped with {verdict.fault}, but this run did not; try `warplens check`"
    if verdict.result == "unknown":
        return "the program ended before the GPU's result could be saved, so there is nothing to compare"
    if not (first := verdict.difference):
        return f"the result equals {gpu}"
    how = f"in {counted(first.bytes, 'byte')}: {first.place} is {first.ours}, not {first.gpu}"
    if verdict.result == "order-dependent":
        order = f"threads (try --schedule {verdict.schedule})" if verdict.schedule else "threads"
        return f"the result depends on the order of {order}; it differs from {gpu} {how}"
    return f"the result differs from {gpu} {how}\n{_CAUSES}"


@click.command()
@takes_input
@takes_launch
@takes_save
@click.option("--stats", is_flag=True, help="Count instructions, lanes, divergence and memory traffic.")
@takes_json
def run(source: Input, launch: LaunchFlags, save: Path | None, stats: bool, as_json: bool) -> int:
    """Run a kernel and print the buffers that it changed.

    An ARG is a number (100, 2.5, u64:7), a .npy file, or a buffer such as f32[256], i32[64]=arange,
    f32[16,16]=random or i32[4]=0,1,0,1. A structure or a vector is '{30,40}' or '{rows=30,data=f32[2]={1,2}}',
    and an array of pointers is '[f32[4],f32[8]=1]'.
    """
    keywords = launch.keywords()
    source.warm_cache()
    kernel = source.only_kernel()
    buffers = buffers_of(keywords)
    before = {name: results.fingerprint(buffer) for name, buffer in buffers.items()}

    def write(text: str) -> None:
        print_from_kernel(sys.stderr if as_json else sys.stdout, text)

    with progress_bar() as progress:
        keywords |= {"progress": progress, "output": write}
        totals = kernel.stats(**keywords) if stats else None
        registers = {} if stats else kernel(**keywords) or {}
    save_buffers(save, buffers)
    verdict = _verdict(launch)
    status = FINDINGS if verdict and verdict.result in ("different", "fault") else 0
    if as_json:
        report: dict[str, Any] = {"kernel": kernel.name, "arch": kernel.arch}
        report |= {"registers": {name: lanes.tolist() for name, lanes in registers.items()}} if registers else {}
        report |= {"gpu": verdict.as_dict()} if verdict else {}
        click.echo(json.dumps(report | ({"stats": totals.as_dict()} if totals else {})))
        return status
    changed = {name: buffer for name, buffer in buffers.items() if results.fingerprint(buffer) != before[name]}
    results.show(changed, [name for name in buffers if name not in changed], registers)
    if totals:
        from warplens.views import counts

        click.echo()
        show(counts.lines(totals))
    if verdict:
        click.secho(safe(_sentence(verdict)), bold=True)
    return status
