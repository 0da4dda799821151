"""`warplens time`: predict a launch's cycles, or compare two versions."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

from warplens.checks.finding import Finding
from warplens.cli.buffers import buffers_of
from warplens.cli.messages import FINDINGS, note, warn
from warplens.cli.options import Input, LaunchFlags, takes_input, takes_json, takes_launch, to_stderr
from warplens.cli.progress import progress_bar
from warplens.errors import InputError
from warplens.files import replacing
from warplens.timing.gpu import DEFAULT
from warplens.timing.prediction import Timing
from warplens.views import timing as view
from warplens.views.terminal import counted, show


class _Version(NamedTuple):
    timing: Timing
    hazards: list[Finding]
    buffers: dict[str, NDArray[Any]]


def _predict(source: Input, launch: LaunchFlags, gpu: str, warm: bool, advice: bool, sample: bool) -> _Version:
    keywords = replace(launch, captured=source.captured).keywords()
    kernel = source.only_kernel()
    with progress_bar() as progress:
        timing = kernel.time(
            **keywords, gpu=gpu, warm=warm, advice=advice, sample=sample, progress=progress, output=to_stderr
        )
    return _Version(timing, kernel.check(), buffers_of(keywords))


def _hazard(label: str, version: _Version) -> Iterator[str]:
    """Warn of a version's first hazard. A hazard saves cycles, and only a real GPU gives the wrong result."""
    if version.hazards:
        first = version.hazards[0]
        count = counted(len(version.hazards), "finding")
        yield (
            f"{label} has a hazard and may be wrong on a GPU: {first.kind} at {first.address:#x}, {first.message} "
            f"(`warplens check` shows {count})"
        )


def _differences(first: _Version, second: _Version) -> Iterator[str]:
    """Describe each buffer in which two versions' results differ."""
    if any(each.timing.run_blocks < each.timing.blocks for each in (first, second)):
        yield "only a sample of the blocks ran, so the results were not compared; --no-sample runs them all"
        return
    for name, a in first.buffers.items():
        b = second.buffers.get(name)
        if b is None or (a.dtype, a.shape) != (b.dtype, b.shape) or not a.size:
            continue
        unequal = a.reshape(-1, 1).view(np.uint8) != b.reshape(-1, 1).view(np.uint8)
        if (places := np.flatnonzero(unequal.any(axis=1))).size:
            yield f"B gives a different result: {name} differs in {_extent(a.reshape(-1), b.reshape(-1), places)}"


def _extent(a: NDArray[Any], b: NDArray[Any], places: NDArray[np.intp]) -> str:
    """Say how far two buffers differ. A buffer whose type is unknown, as in a saved Triton launch, has only bytes."""
    unit = "byte" if a.dtype == np.uint8 else "element"
    count = f"{places.size:,} of {counted(a.size, unit)}" if unit == "byte" else counted(places.size, unit)
    if a.dtype.kind == "f":
        with np.errstate(all="ignore"):
            distances = np.abs(a[places].astype(np.float64) - b[places])
        worst = int(np.argmax(distances))  # A NaN comes first.
        count += f", by at most {distances[worst]:.2g}" if np.isfinite(distances[worst]) else ""
        places = places[worst:]
    return f"{count}; {unit} {places[0]} is {b[places[0]]!s}, not {a[places[0]]!s}"


@click.command()
@takes_input
@takes_launch
@click.option(
    "--gpu", default=DEFAULT, metavar="NAME", help="The model, such as h200, a100 or a100@765. [default: h100]"
)
@click.option("--warm", is_flag=True, help="Take L2 as a repeat of the launch finds it.")
@click.option("--no-advice", is_flag=True, help="Skip the replays that tell what each waste costs.")
@click.option("--no-sample", is_flag=True, help="Run every block of a large grid, even if they are alike.")
@click.option("--perfetto", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Save a timeline.")
@takes_json
def time(
    source: Input,
    launch: LaunchFlags,
    gpu: str,
    warm: bool,
    no_advice: bool,
    no_sample: bool,
    perfetto: Path | None,
    as_json: bool,
) -> int:
    """Predict a launch's cycles, and show where they go. With a second FILE, compare the two versions."""
    sources = [source]
    if launch.args and os.path.exists(launch.args[0]) and not launch.args[0].endswith(".npy"):
        sources.append(replace(source, file=launch.args[0]))
        launch = replace(launch, args=launch.args[1:])
    if perfetto and len(sources) > 1:
        raise InputError("--perfetto takes one version at a time")
    advises = len(sources) == 1 and not no_advice
    first, *others = (_predict(each, launch, gpu, warm, advises, not no_sample) for each in sources)
    if others:
        return _compare(first, others[0], as_json)
    if perfetto:
        with replacing(perfetto, source.file) as file:
            file.write(json.dumps(view.perfetto(first.timing)).encode())
        note(f"wrote {perfetto}; open it at ui.perfetto.dev, where a microsecond stands for a nanosecond")
    if as_json:
        click.echo(json.dumps(first.timing.as_dict()))
    else:
        show(view.lines(first.timing))
    for text in _hazard("this code", first):
        warn(text)
    return 0


def _compare(first: _Version, second: _Version, as_json: bool) -> int:
    doubts = [*_hazard("A", first), *_hazard("B", second), *_differences(first, second)]
    if as_json:
        click.echo(json.dumps({"a": first.timing.as_dict(), "b": second.timing.as_dict(), "warnings": doubts}))
    else:
        show(view.comparison(first.timing, second.timing, doubts))
    return FINDINGS if first.hazards or second.hazards else 0
