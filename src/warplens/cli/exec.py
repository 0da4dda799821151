"""`warplens exec`: run a program with warplens as its GPU."""

import signal
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import click

from warplens.cli import programs
from warplens.cli.messages import BAD_INPUT, FINDINGS, note, warn
from warplens.dropin import cache_warming, descendants
from warplens.dropin.environment import prepare
from warplens.dropin.session import MAX_DEVICES, UNFINISHED, Autotuning, Settings, unfinished_processes
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.program.names import shortened
from warplens.timing import gpu
from warplens.views.terminal import counted, safe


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


def _show_profile(entries: list[dict[str, Any]]) -> None:
    """Print each kernel's predicted time for `--time`, the longest first."""
    launches: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for entry in entries:
        if "timing" in entry:
            launches[entry["kernel"]].append(entry["timing"])
    spent = Counter({name: sum(each["microseconds"] for each in timings) for name, timings in launches.items()})
    if spent:
        click.secho(f"{'share':>6}{'predicted µs':>14}{'launches':>10}  {'limited by':14}kernel", bold=True, err=True)
    for name, microseconds in spent.most_common():
        timings = launches[name]
        limiter = max(timings, key=lambda each: each["cycles"])["limiter"]
        unmeasured = ", ".join(dict.fromkeys(feature for each in timings for feature in each["unmeasured"]))
        row = f"{microseconds / spent.total():6.1%}{microseconds:14,.1f}{len(timings):10,}  {limiter:14}"
        click.echo(row + safe(shortened(name)) + (f" (not validated for {unmeasured})" if unmeasured else ""), err=True)
    if served := sum("served" in entry for entry in entries):
        warn(f"the profile lacks {counted(served, 'call')} that stand-ins served, and all copies")


def _show_leaks(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Print the leaks if `--leaks` asked for them. Return log entries for them: findings, or otherwise a hint."""
    freed = [entry["freed"] for entry in entries if "freed" in entry]
    leaked = {tuple(entry["leaked"]): entry["leak_text"] for entry in entries if "leaked" in entry}
    for key in freed:
        leaked.pop(tuple(key), None)
    if leaked and not any(leaked.values()):
        return [{"blind_spot": f"{counted(len(leaked), 'allocation')} never freed; --leaks reports that"}]
    by_place = {text.partition("\n")[2] or text: text for text in reversed(leaked.values())}
    for text in reversed(by_place.values()):
        click.echo(f"warplens: {safe(text)}", err=True)
    return [{"finding": ("leak", place, 0)} for place in by_place]


def _conclude(entries: list[dict[str, Any]], status: int, check: bool) -> int:
    """Print the summary and return the exit status. It says "no findings" only if all the program's kernels ran."""
    found = {tuple(entry["finding"]) for entry in entries if "finding" in entry}
    missed = [entry["not_run"] for entry in entries if "not_run" in entry]
    watched = sum("watched" in entry for entry in entries)
    is_cut_short = status > 128
    if unfinished_processes(entries) and not is_cut_short:
        missed.append(UNFINISHED)
    if found:
        note(counted(len(found), "finding"))
    if missed:
        warn(f"not all of the program's GPU code ran: {missed[0]}")
    elif check and not found and is_cut_short:
        warn("the program was ended by a signal, so the check is not complete")
    elif check and not found:
        note(
            f"no findings in {counted(watched, 'launch')}" if watched else "no kernel was launched, so none was checked"
        )
    for text in dict.fromkeys(entry["blind_spot"] for entry in entries if "blind_spot" in entry):
        note(text)
    if status == 128 + signal.SIGINT:
        return status
    if missed and not (found and watched):
        return BAD_INPUT
    return FINDINGS if found else status


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--arch", default="sm_90a", metavar="ARCH", help="The GPU to stand in for. [default: sm_90a]")
@click.option("--check", is_flag=True, help="Watch every launch and copy. With findings, the exit status is 1.")
@click.option("--leaks", is_flag=True, help="With --check, also report memory that is never freed.")
@click.option("--undefined-stores", is_flag=True, help="With --check, report unwritten values as they are stored.")
@click.option("--suppress", multiple=True, metavar="KIND[@PLACE]", help="Leave out known findings.")
@click.option("--all-configs", is_flag=True, help="Run every configuration of Triton's autotuner.")
@click.option("--stats", is_flag=True, help="Print each kernel's counts at the end.")
@click.option("--time", is_flag=True, help="Print each kernel's predicted time at the end.")
@click.option("--capture", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Save launches here.")
@programs.takes_launches
@click.option("--threads", type=click.IntRange(1, 1024), metavar="N", help="Host threads for each launch.")
@click.option("--devices", type=click.IntRange(1, MAX_DEVICES), default=1, metavar="N", help="The number of GPUs.")
@programs.takes_program
def execute(
    arch: str,
    check: bool,
    leaks: bool,
    undefined_stores: bool,
    suppress: tuple[str, ...],
    all_configs: bool,
    stats: bool,
    time: bool,
    capture: Path | None,
    launch: tuple[str, ...],
    threads: int | None,
    devices: int,
    program: tuple[str, ...],
) -> int:
    """Run an unchanged CUDA program, with warplens as its GPU."""
    if check + stats + time > 1:
        raise InputError("a launch runs once, so choose --check or --stats or --time")
    has_model = gpu.for_arch(Arch.parse(arch))
    if time and not has_model:
        raise InputError(f"there is no timing model for {arch}; expected --arch sm_80, sm_89 or sm_90a")
    if (leaks or undefined_stores) and not check:
        raise InputError("--leaks and --undefined-stores need --check")
    if capture:
        capture.mkdir(parents=True, exist_ok=True)
    saved = str(capture.absolute()) if capture else None
    usual_autotuning = Autotuning.PREDICTED if has_model and not check else Autotuning.FIRST
    autotuning = Autotuning.ALL if all_configs else usual_autotuning
    with tempfile.TemporaryDirectory(prefix="warplens-") as folder:
        settings = Settings(
            folder,
            arch,
            check,
            stats,
            suppress,
            saved,
            launch,
            threads,
            devices,
            leaks,
            undefined_stores,
            time,
            autotuning,
        )
        with cache_warming.in_background():
            status = programs.run(program, prepare(settings))
        if check and status <= 128:
            descendants.wait_for_all(settings)
        entries = settings.entries()
    if stats:
        _show_totals(entries)
    if time:
        _show_profile(entries)
    return _conclude(entries + _show_leaks(entries), status, check)
