"""`warplens diff`: what changed in each kernel between two builds."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click

from warplens.api import builds
from warplens.api.builds import METRICS, Change, Limit, Summary
from warplens.api.kernel import Kernel
from warplens.cli import values
from warplens.cli.messages import FINDINGS, warn
from warplens.cli.options import ANY_INPUT, Input, takes_input, takes_json
from warplens.cli.progress import counting
from warplens.errors import InputError
from warplens.views.terminal import counted, safe

_MOST_OPCODES = 6
_T = TypeVar("_T")


def _limits(texts: Iterable[str]) -> dict[str, Limit]:
    limits = {"findings": Limit(0, False)}
    for text in texts:
        given = re.fullmatch(r"(\w+)=([0-9]+(?:\.[0-9]+)?)(%?)", text)
        if not given or given[1] not in METRICS:
            raise InputError(f"can't read --limit {text!r}; expected one of {', '.join(METRICS)}, then =4 or =5%")
        limits[given[1]] = Limit(float(given[2]), bool(given[3]))
    return limits


def _with_progress(things: str, items: Sequence[_T]) -> Iterator[_T]:
    with counting(things, len(items)) as count_one:
        for item in items:
            yield item
            count_one()


def _launches(source: Input, paths: Sequence[Path]) -> Iterator[tuple[Kernel, dict[str, Any]]]:
    for path in _with_progress("launches", paths):
        if not (saved := replace(source, file=str(path)).captured):
            raise InputError(f"{path} is not a saved launch")
        if source.kernel in (None, saved.kernel.name, saved.kernel.short_name, saved.kernel.symbol):
            yield saved.kernel, saved.runnable_keywords()


def _summaries(source: Input, block: str | None) -> dict[str, Summary]:
    if os.path.isdir(source.file):
        found = builds.of_launches(_launches(source, sorted(Path(source.file).glob("*.launch"))))
        if not found:
            raise InputError(
                f"{source.file} has no saved launch to compare; `warplens capture` and `exec --capture` make them"
            )
        return found
    if source.captured:
        return builds.of_launches([(source.captured.kernel, source.captured.runnable_keywords())])
    return builds.of_kernels(_with_progress("kernels", source.kernels()), block and values.dimensions(block))


def _rows(change: Change, past: list[str]) -> Iterator[tuple[str, str]]:
    """Yield a label and a description for each thing that changed. `past` has the metrics that exceed a limit."""
    if change.status != "changed":
        yield "kernel", change.status
    for key, (old, new) in change.metrics.items():
        share = f" ({new / old - 1:+.1%})" if old else ""
        yield key, f"{old:,} → {new:,}{share}" + ", past its limit" * (key in past)
    if mix := [f"{opcode} {more:+,}" for opcode, more in change.mix.items()]:
        yield "mix", ", ".join(mix[:_MOST_OPCODES]) + ", …" * (len(mix) > _MOST_OPCODES)
    for finding in change.new_findings:
        yield finding.kind, f"{finding.source or hex(finding.address)}: {finding.message}"


def _total(changes: list[Change], limits: Mapping[str, Limit]) -> str:
    statuses = ", ".join(f"{n:,} {status}" for status, n in Counter(change.status for change in changes).items())
    past = sum(bool(change.exceeded(limits)) for change in changes)
    return f"{counted(len(changes), 'kernel')}: {statuses}" + (f"; {past:,} past a limit" if past else "")


def _text(changes: list[Change], limits: Mapping[str, Limit]) -> Iterator[str]:
    for change in changes:
        if change.status != "same":
            yield click.style(safe(change.name), bold=True)
            yield from (f"  {what:14}{safe(how)}" for what, how in _rows(change, change.exceeded(limits)))
    yield _total(changes, limits)


def _cell(text: str) -> str:
    """Format a table cell as code, so that a name is not read as markup or as a mention of a user."""
    plain = safe(text).replace("\n", " ").replace("`", "'").replace("\\", "/").replace("|", "\\|")
    return f"`{plain}`"


def _markdown(changes: list[Change], limits: Mapping[str, Limit]) -> Iterator[str]:
    yield f"**{_total(changes, limits)}**"
    if shown := [change for change in changes if change.status != "same"]:
        yield "\n| Kernel | What | Change |\n|---|---|---|"
    for change in shown:
        for number, (what, how) in enumerate(_rows(change, change.exceeded(limits))):
            yield f"| {'' if number else _cell(change.name)} | {what} | {_cell(how)} |"


def _as_dict(change: Change, limits: Mapping[str, Limit]) -> dict[str, Any]:
    old, new = (side and side.metrics | {"arch": side.arch, "mix": side.mix} for side in (change.old, change.new))
    findings = [finding.as_dict() for finding in change.new_findings]
    plain = {"name": change.name, "status": change.status, "old": old, "new": new}
    return plain | {"new_findings": findings, "past_limits": change.exceeded(limits)}


@click.command()
@takes_input
@click.argument("new", type=ANY_INPUT)
@click.option("--limit", multiple=True, metavar="METRIC=N[%]", help="Exit with 1 if a kernel gets worse by more.")
@click.option("--block", metavar="X[,Y[,Z]]", help="Threads in a block, for occupancy.")
@click.option("--markdown", is_flag=True, help="Print a table for a pull request.")
@takes_json
def diff(source: Input, new: str, limit: tuple[str, ...], block: str | None, markdown: bool, as_json: bool) -> int:
    """Show what changed in each kernel from FILE to NEW. Saved launches, or folders of them, also give cycles.

    The metrics are registers, shared, stack, spills, occupancy, instructions, findings and cycles. A new finding is
    past its limit unless you raise that.
    """
    limits = _limits(limit)
    if markdown and as_json:
        raise InputError("choose one of --markdown and --json")
    before = _summaries(source, block)
    after = _summaries(replace(source, file=new), block)
    for key in limits:
        if not all(key in summary.metrics for summary in (*before.values(), *after.values())):
            needs = "saved launches" if key == "cycles" else "cubins or sources"
            raise InputError(f"the limit on {key} can't be checked: that needs {needs} on both sides")
    if partly := sum(not summary.is_fully_checked for summary in after.values()):
        warn(f"{counted(partly, 'kernel')} could be checked only in part; `warplens check` says why")
    changes = builds.compare(before, after)
    if as_json:
        click.echo(json.dumps({"kernels": [_as_dict(change, limits) for change in changes]}))
    else:
        click.echo("\n".join((_markdown if markdown else _text)(changes, limits)))
    return FINDINGS if any(change.exceeded(limits) for change in changes) else 0
