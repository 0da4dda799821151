"""`warplens assemble`: from an edited listing back to a cubin."""

import json
from pathlib import Path

import click

from warplens.api import assembling
from warplens.cli.messages import FINDINGS, note
from warplens.cli.options import ANY_INPUT, takes_json
from warplens.readers import limits
from warplens.readers.text import decode, plain
from warplens.views import findings
from warplens.views.sources import Sources
from warplens.views.terminal import counted, safe, show

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("listing", type=ANY_INPUT)
@click.option("--into", required=True, type=_FILE, metavar="FILE", help="The cubin or other input that was listed.")
@click.option("--output", "-o", required=True, type=_FILE, metavar="CUBIN", help="Where to write the new cubin.")
@click.option("--schedule", is_flag=True, help="Work out missing control words, and add the waits that edits need.")
@click.option("--force", is_flag=True, help="Write the cubin even if the listing has hazards.")
@takes_json
def assemble(listing: str, into: Path, output: Path, schedule: bool, force: bool, as_json: bool) -> int:
    """Replace a cubin's kernels with those of an edited listing."""
    text = decode(assembling.read_file("/dev/stdin" if listing == "-" else listing, limits.TEXT_BYTES))
    assembler, cubin = assembling.run(text, listing, into, schedule)
    found = assembler.findings
    is_written = force or not found
    if is_written:
        assembling.write(cubin, output, listing)
    if as_json:
        rows = [finding.as_dict() for finding in found]
        click.echo(
            json.dumps({"output": str(output) if is_written else None, "findings": rows, "notes": assembler.notes})
        )
        return 0 if is_written else FINDINGS
    for remark in assembler.notes:
        note(remark)
    sources = Sources({listing: plain(text)})
    for function in assembler.checked:
        for finding in function.findings:
            show(findings.lines(finding, function.code, sources))
    if not is_written:
        remedy = "" if schedule else "--schedule mends waits and stalls, and "
        click.echo(f"{counted(len(found), 'finding')}, so nothing was written; {remedy}--force writes it as it is")
        return FINDINGS
    changed = counted(len(assembler.checked), "function") + " changed" if assembler.checked else "nothing changed"
    click.echo(f"wrote {safe(str(output))}: {changed}" + (f", {counted(len(found), 'finding')}" if found else ""))
    return 0
