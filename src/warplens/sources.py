"""Identify the part of warplens's source that some modules depend on, so that cached results outlive other edits."""

import functools
import hashlib
import io
import os
import re
from pathlib import PurePosixPath

_PACKAGE = "warplens"
# Each match has a module, and any names that are imported from it. Imports inside functions are found too.
_IMPORT = re.compile(r"(warplens(?:\.\w+)*)(?: import (\((?:#.*|[^)#])*\)|.*))?")


@functools.cache
def _files() -> dict[str, bytes]:
    """Read the package's code and data, by paths such as `warplens/ir/ops.py`.

    All are read at once, so that an edit while the process runs can't give a new key to old code's results.
    """
    package = os.path.dirname(__file__)
    files = {}
    for parent, folders, names in os.walk(package):  # `pathlib` would take twice as long, in every run.
        folders[:] = set(folders) - {"__pycache__"}
        for name in names:
            if name.endswith((".py", ".json", ".txt", ".toml", ".sass")):
                with io.FileIO(path := os.path.join(parent, name)) as file:
                    files[_PACKAGE + path.removeprefix(package)] = file.readall()
    return files


@functools.cache
def _data_files() -> dict[str, list[str]]:
    """For each package's `__init__.py`, list the data in its folder and in the folders below that are no packages."""
    found: dict[str, list[str]] = {}
    for path in (path for path in _files() if not path.endswith(".py")):
        owners = (f"{folder}/__init__.py" for folder in PurePosixPath(path).parents)
        found.setdefault(next((owner for owner in owners if owner in _files()), ""), []).append(path)
    return found


@functools.cache
def _files_of(module: str) -> frozenset[str]:
    """Return the files that Python runs to import a module: its own and those of its packages.

    The top package is left out, since it only forwards the public names. Another project's module has no files.
    """
    if "." not in module:
        return frozenset()
    path = module.replace(".", "/")
    return _files_of(module.rpartition(".")[0]).union(_files().keys() & {f"{path}.py", f"{path}/__init__.py"})


@functools.cache
def _needed_by(path: str) -> set[str]:
    """Return the files that one file imports or names, with the data of a package."""
    needed = set(_data_files().get(path, ()))
    for module, names in _IMPORT.findall(_files()[path].decode()) if path.endswith(".py") else ():
        needed.update(_files_of(module))
        if f"{module.replace('.', '/')}.py" not in _files():
            needed.update(*(_files_of(f"{module}.{name}") for name in re.findall(r"\w+", names)))
    return needed


@functools.cache
def _hash(path: str) -> bytes:
    return hashlib.sha256(path.encode() + b"\0" + _files()[path]).digest()


def files_under(*modules: str) -> set[str]:
    """Return the files of some modules, and of all that they import, directly or not."""
    found = new = {path for module in modules for path in _files_of(module)}
    while new := set().union(*map(_needed_by, new)) - found:
        found |= new
    return found


@functools.cache
def digest(*modules: str) -> str:
    """Return a hash of the names and contents of the files under some modules, or of all files if none is given."""
    return hashlib.sha256(b"".join(map(_hash, sorted(files_under(*modules) if modules else _files())))).hexdigest()
