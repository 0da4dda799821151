"""`warplens exec`: run a program with warplens as its GPU."""

import contextlib
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import click

from warplens.cli import programs
from warplens.cli.messages import note, warn
from warplens.dropin import cache_warming, descendants, gpu_choice, summary
from warplens.dropin.coverage_file import CoverageFile, CoverageSummary, folder_in
from warplens.dropin.environment import prepare, sessions_parent, with_usual_autotuning
from warplens.dropin.log_reader import LogReader
from warplens.dropin.results import ResultFiles
from warplens.dropin.session import MAX_DEVICES, Autotuning, Settings
from warplens.errors import InputError
from warplens.program.names import shortened
from warplens.views.terminal import counted, safe

_FILE = click.Path(dir_okay=False, path_type=Path)


def _show_totals(entries: list[dict[str, Any]]) -> None:
    """Print each kernel's counts for `--stats`, summed over its launches."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        if "stats" in entry:
            totals[entry["kernel"]].update(entry["stats"], launches=1)
    for name, counts in totals.items():
        rows = (f"  {key.replace('_', ' '):24}{value:>16,}" for key, value in counts.items())
        click.echo("\n".join([click.style(safe(shortened(name)), bold=True), *rows]), err=True)
    if served := Counter(entry["served"] for entry in entries if "served" in entry):
        title = click.style("Calls that stand-ins served, with close results and no machine code", bold=True)
        click.echo("\n".join([title, *(f"  {name:32}{count:>8,}" for name, count in served.items())]), err=True)


def _show_coverage(covered: CoverageSummary) -> None:
    for number, line in enumerate(covered.table):
        click.secho(line, bold=not number, err=True)
    for text in covered.notes:
        note(text)


def _show_leaks(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Print the leaks if `--leaks` asked for them. Return log entries for them: findings, or otherwise a hint."""
    freed = [entry["freed"] for entry in entries if "freed" in entry]
    leaked = {tuple(entry["leaked"]): entry["leak"] for entry in entries if "leaked" in entry}
    for key in freed:
        leaked.pop(tuple(key), None)
    if leaked and not any(leaked.values()):
        if any("finding" in entry for entry in entries):  # After a fault, the program's own frees fail.
            return []
        return [{"blind_spot": f"{counted(len(leaked), 'allocation')} never freed; --leaks reports that"}]
    by_place = {leak["text"].partition("\n")[2] or leak["text"]: leak for leak in reversed(leaked.values())}
    for leak in reversed(by_place.values()):
        click.echo(f"warplens: {safe(leak['text'])}", err=True)
    return [leak | {"finding": ("leak", place, 0)} for place, leak in by_place.items()]


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--arch", metavar="ARCH", help=f"The architecture to stand in for. [default: {Settings.arch}]")
@click.option("--gpu", metavar="NAME", help="The GPU to stand in for, such as h200. It implies the architecture.")
@click.option("--check", is_flag=True, help="Watch every launch and copy. With findings, the exit status is 1.")
@click.option("--leaks", is_flag=True, help="With --check, also report memory that is never freed.")
@click.option("--undefined-stores", is_flag=True, help="With --check, report unwritten values as they are stored.")
@click.option("--floats", is_flag=True, help="With --check, find where the NaNs and infinities in memory are born.")
@click.option("--suppress", multiple=True, metavar="KIND[@PLACE]", help="Leave out known findings.")
@click.option("--all-configs", is_flag=True, help="Run every configuration of Triton's autotuner.")
@click.option("--stats", is_flag=True, help="Print each kernel's counts at the end.")
@click.option("--time", is_flag=True, help="Give the program's timers predicted time, and print a profile at the end.")
@click.option("--json", "as_json", type=_FILE, metavar="FILE", help="Save the findings and the times.")
@click.option("--sarif", type=_FILE, metavar="FILE", help="With --check, save the findings as SARIF.")
@click.option("--perfetto", type=_FILE, metavar="FILE", help="With --time, save the timeline for ui.perfetto.dev.")
@click.option("--coverage", type=_FILE, metavar="FILE", help="Save the coverage of device code as LCOV.")
@click.option("--coverage-include", multiple=True, metavar="PATH", help="Cover only these sources, even a library's.")
@click.option("--coverage-exclude", multiple=True, metavar="PATH", help="Leave these sources out of the coverage.")
@click.option("--capture", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Save launches here.")
@programs.takes_launches
@click.option(
    "--save-failures",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="With --check, save the launches that have findings here, and print the commands that debug them.",
)
@click.option("--threads", type=click.IntRange(1, 1024), metavar="N", help="Host threads for each launch.")
@click.option("--devices", type=click.IntRange(1, MAX_DEVICES), default=1, metavar="N", help="The number of GPUs.")
@programs.takes_program
def execute(
    arch: str | None,
    gpu: str | None,
    check: bool,
    leaks: bool,
    undefined_stores: bool,
    floats: bool,
    suppress: tuple[str, ...],
    all_configs: bool,
    stats: bool,
    time: bool,
    as_json: Path | None,
    sarif: Path | None,
    perfetto: Path | None,
    coverage: Path | None,
    coverage_include: tuple[str, ...],
    coverage_exclude: tuple[str, ...],
    capture: Path | None,
    launch: tuple[str, ...],
    save_failures: Path | None,
    threads: int | None,
    devices: int,
    program: tuple[str, ...],
) -> int:
    """Run an unchanged CUDA program, with warplens as its GPU."""
    if (leaks or undefined_stores or floats or sarif or save_failures) and not check:
        raise InputError("--leaks, --undefined-stores, --floats, --sarif and --save-failures need --check")
    files = ResultFiles.checked(as_json, perfetto, sarif, time)
    coverage_file = CoverageFile.asked(coverage, coverage_include, coverage_exclude)
    if capture:
        capture.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="warplens-", dir=sessions_parent()) as folder:
        settings = Settings(
            folder,
            gpu_choice.arch_for(arch, gpu),
            gpu=gpu,
            check=check,
            stats=stats,
            suppress=suppress,
            capture=str(capture.absolute()) if capture else None,
            launches=launch,
            failures=str(save_failures.absolute()) if save_failures else None,
            threads=threads,
            devices=devices,
            leaks=leaks,
            undefined_stores=undefined_stores,
            floats=floats,
            time=time,
            autotuning=Autotuning.ALL,
            coverage=folder_in(folder) if coverage else None,
        )
        settings = settings if all_configs else with_usual_autotuning(settings)
        with cache_warming.in_background(check):
            status = programs.run(program, prepare(settings))
        if (check or coverage) and status <= 128:
            descendants.wait_for_all(settings)
        with contextlib.closing(LogReader(settings)) as log:
            entries = log.new_entries()
        if coverage_file:
            _show_coverage(coverage_file.save(settings))
    if stats:
        _show_totals(entries)
    if time:
        for number, line in enumerate(summary.profile(entries, settings)):
            click.secho(line, bold=not number, err=True)
    entries += _show_leaks(entries) + summary.unused_rules(entries, settings)
    conclusion = summary.conclude(entries, status, check)
    for message in conclusion.messages:
        (warn if message.is_warning else note)(message.text)
    files.save(settings, entries, conclusion.status, Path(program[0]))
    return conclusion.status
