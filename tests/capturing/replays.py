"""Replay recorded launches, and edited copies of them."""

import json
import zipfile

from support import RECORDED, command

CAPTURES = RECORDED / "captures"


def edited(name, path, manifest=lambda contents: None, **members):
    """Write a copy of a launch. `manifest` edits the manifest in place, and `members` map old bytes to new ones."""
    with zipfile.ZipFile(CAPTURES / f"{name}.launch") as old, zipfile.ZipFile(path, "w") as new:
        contents = json.loads(old.read("launch.json"))
        manifest(contents)
        new.writestr("launch.json", json.dumps(contents))
        for member in set(old.namelist()) - {"launch.json"}:
            new.writestr(member, members.get(member, bytes)(old.read(member)))
    return path


def verdict(capsys, path):
    status, out, _ = command(capsys, "run", path, "--json")
    return status, json.loads(out)["gpu"]
