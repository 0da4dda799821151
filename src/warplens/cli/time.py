"""`warplens time`."""

import json
import os
from dataclasses import replace
from pathlib import Path

import click

from warplens.cli.options import Input, LaunchFlags, note, takes_input, takes_json, takes_launch, to_stderr
from warplens.cli.progress import progress_bar
from warplens.errors import InputError
from warplens.files import replacing
from warplens.timing.gpu import DEFAULT
from warplens.timing.prediction import Timing
from warplens.views import timing as view
from warplens.views.terminal import show


def _predict(source: Input, launch: LaunchFlags, gpu: str) -> Timing:
    keywords, kernel = replace(launch, captured=source.captured and source.captured[1]).keywords(), source.only_kernel()
    with progress_bar() as progress:
        return kernel.time(**keywords, gpu=gpu, progress=progress, output=to_stderr)


@click.command()
@takes_input
@takes_launch
@click.option("--gpu", default=DEFAULT, metavar="NAME", help="h100, a100 or rtx4090. [default: h100]")
@click.option("--perfetto", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Save a timeline.")
@takes_json
def time(source: Input, launch: LaunchFlags, gpu: str, perfetto: Path | None, as_json: bool) -> None:
    """Predict a launch's cycles, and show where they go. With a second FILE, compare the two versions."""
    sources = [source]
    if launch.args and os.path.exists(launch.args[0]) and not launch.args[0].endswith(".npy"):
        sources.append(replace(source, file=launch.args[0]))
        launch = replace(launch, args=launch.args[1:])
    if perfetto and len(sources) > 1:
        raise InputError("--perfetto takes one version at a time")
    first, *others = (_predict(each, launch, gpu) for each in sources)
    if perfetto:
        with replacing(perfetto, source.file) as file:
            file.write(json.dumps(view.perfetto(first)).encode())
        note(f"wrote {perfetto}; open it at ui.perfetto.dev")
    if as_json:
        click.echo(json.dumps({"a": first.as_dict(), "b": others[0].as_dict()} if others else first.as_dict()))
    else:
        show(view.comparison(first, others[0]) if others else view.lines(first))
