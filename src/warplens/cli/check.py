"""`warplens check`: static findings, and those of a watched run."""

import contextlib
import functools
import json
import multiprocessing
import shlex
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import click

from warplens.checks.finding import Finding, debug_flags
from warplens.checks.static import library
from warplens.checks.suppression import Suppressions
from warplens.cli.buffers import buffers_of, save_buffers, takes_save
from warplens.cli.messages import FINDINGS
from warplens.cli.options import Input, LaunchFlags, as_words, takes_input, takes_json, takes_launch
from warplens.cli.progress import counting, progress_bar
from warplens.errors import InputError
from warplens.files import replacing
from warplens.views import findings, sarif, sentences
from warplens.views.terminal import counted, show, wrapped


@contextlib.contextmanager
def _executor(jobs: int, dask: str | None) -> Iterator[Executor | None]:
    if dask:
        try:
            from distributed import Client
        except ImportError:
            raise InputError("--dask needs Dask: get it with `pip install distributed`") from None
        with Client(dask, timeout=10) as client:  # type: ignore[no-untyped-call]
            yield client.get_executor()
    elif jobs > 1:
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            yield pool
    else:
        yield None


def _debug_command(source: Input, launch: LaunchFlags, finding: Finding) -> str | None:
    """Make the command line that opens the debugger at a finding."""
    if not finding.debug:
        return None
    steps = (word for step in finding.debug for word in ("--ex", step))
    flags = [*as_words(source), *as_words(replace(launch, schedule=finding.schedule)), *debug_flags(finding), *steps]
    arguments = ["--", *launch.args] if launch.args else []
    return shlex.join(["warplens", "debug", source.file, *flags, *arguments])


@click.command()
@takes_input
@takes_launch
@click.option(
    "--stale", is_flag=True, help="Let an instruction that comes too early read the old value, as a GPU does."
)
@click.option("--floats", is_flag=True, help="Also find where the NaNs and infinities that are stored are born.")
@click.option("--schedules", type=int, default=0, metavar="N", help="Also compare the output under N seeded orders.")
@click.option("--suppress", multiple=True, metavar="KIND[@PLACE]", help="Leave out known findings.")
@click.option(
    "--sarif",
    "log",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the findings as SARIF.",
)
@click.option(
    "--jobs", "-j", type=click.IntRange(1, 256), default=1, metavar="N", help="Processes for schedules or many kernels."
)
@click.option("--dask", metavar="ADDRESS", help="Use this Dask scheduler instead.")
@takes_save
@takes_json
def check(
    source: Input,
    launch: LaunchFlags,
    stale: bool,
    floats: bool,
    schedules: int,
    suppress: tuple[str, ...],
    log: Path | None,
    jobs: int,
    dask: str | None,
    save: Path | None,
    as_json: bool,
) -> int:
    """Find races, bad accesses, missing waits and other faults.

    Without a launch, look for missing waits, short stalls and lost carries. With one, also watch it for races, bad
    accesses, uninitialized values and misused barriers and collectives.
    """
    rules = Suppressions(suppress)
    watched = launch.given or stale or floats or schedules or save
    if watched:
        source.warm_cache(check=True)
    kernels = [source.only_kernel()] if watched else source.kernels()
    command = functools.partial(_debug_command, source, launch)
    everything: list[Finding] = []
    unchecked = []
    notes = []
    with _executor(jobs, dask) as executor, counting("kernels", len(kernels)) as count_one:
        if watched:
            with progress_bar() as progress:
                keywords = launch.keywords()
                keywords.update(progress=progress, output=len)
                seen = kernels[0].check(**keywords, stale=stale, floats=floats, schedules=schedules, executor=executor)
            for kind in {finding.kind for finding in seen if not finding.schedule}:
                launch.refuse_false_fault(kind)
            save_buffers(save, buffers_of(keywords))
            notes = [*seen.notes, *launch.blind_spots()]
            results = iter([library.CheckedKernel(list(seen), kernels[0].internal.facts.coverage)])
        else:
            results = library.check([(kernel.internal.info, kernel.name) for kernel in kernels], executor)
        for kernel, result in zip(kernels, results, strict=True):
            found = rules.remaining(result.findings, kernel.internal.sources.text)
            everything += found
            count_one()
            if len(kernels) == 1 or not result.coverage.is_complete:
                unchecked.append(
                    f"{kernel.name if as_json else kernel.short_name}: {sentences.coverage(result.coverage)}"
                )
            if not as_json:
                for finding in found:
                    show(findings.lines(finding, kernel.internal.info.code, kernel.internal.sources, command(finding)))
    notes += rules.notes()
    if log:
        with replacing(log, source.file) as file:
            file.write(
                json.dumps(sarif.log(everything, Path(source.file), kernels[0].internal.sources), indent=1).encode()
            )
    if as_json:
        rows = [finding.as_dict() | {"command": command(finding)} for finding in everything]
        click.echo(json.dumps({"findings": rows, "coverage": unchecked, "notes": notes}))
    else:
        show(line for text in (*unchecked, *notes) for line in wrapped(text, style="dim"))
        total = counted(len(everything), "finding") if everything else "no findings"
        click.echo(f"{total} in {counted(len(kernels), 'kernel')}")
    return FINDINGS if everything else 0
