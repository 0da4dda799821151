"""`warplens capture`: save launches of a program on a real GPU."""

from pathlib import Path

import click

from warplens.capturing import driver
from warplens.capturing.process import CaptureOptions
from warplens.capturing.server import serving
from warplens.cli import programs
from warplens.cli.messages import BAD_INPUT, note, warn
from warplens.errors import InputError
from warplens.views.terminal import counted

_NO_GPU = "no NVIDIA GPU was found here; `warplens exec --capture DIR -- PROGRAM` saves launches without one"


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--output", "-o", required=True, type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Save here."
)
@programs.takes_launches
@click.option("--all-memory", is_flag=True, help="Save every allocation, not only those that pointers lead to.")
@programs.takes_program
def capture(output: Path, launch: tuple[str, ...], all_memory: bool, program: tuple[str, ...]) -> int:
    """Save launches from a program that runs on a real GPU.

    The program runs unchanged, and the other verbs open the saved launches on any machine.
    """
    if not driver.has_gpu():
        raise InputError(_NO_GPU)
    output.mkdir(parents=True, exist_ok=True)
    files: list[Path] = []
    misses: list[str] = []

    def saved(path: Path, fault: str | None) -> None:
        files.append(path)
        if fault:
            note(f"{path.name} stopped with {fault}")

    def missed(text: str) -> None:
        misses.append(text)
        warn(text)

    with serving(CaptureOptions(output.absolute(), launch, all_memory, saved, missed, note)) as server:
        status = programs.run(program, server.environment)
    if files:
        note(f"saved {counted(len(files), 'launch')} in {output}")
    elif not misses:
        warn("no launch was chosen by --launch" if launch and server.processes else "the program launched no kernel")
    return status or (BAD_INPUT if misses or not files else 0)
