"""Exit statuses, notes and warnings. This imports little, so that `exec` starts its program at once."""

import click

from warplens.views.terminal import safe

FINDINGS = 1
BAD_INPUT = 2


def warn(text: str) -> None:
    click.echo(click.style("warning: ", fg="yellow", bold=True) + safe(text), err=True)


def note(text: str) -> None:
    click.echo(click.style("note: ", bold=True) + safe(text), err=True)
