"""The GPUs that can be modelled. Each is a data file, which may take the parameters that it omits from another."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

from warplens.errors import InputError
from warplens.program.arch import Arch

FOLDER = Path(__file__).with_name("gpus")
DEFAULT = "h100"


@dataclass(frozen=True)
class Gpu:
    """The model of one GPU. It is `validated` if its predictions have been compared with the hardware."""

    title: str
    arch: Arch
    validated: bool
    parameters: dict[str, float]


def _names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.json"))


def for_arch(arch: Arch) -> str | None:
    """Return the name of the modelled GPU that has this architecture, if there is one."""
    return next((name for name in _names() if named(name).arch.number == arch.number), None)


@functools.cache
def named(name: str) -> Gpu:
    """Load a GPU's model."""
    known = _names()
    if name not in known:
        raise InputError(f"there is no model of the GPU {name!r}; expected one of {', '.join(known)}")
    data = json.loads((FOLDER / f"{name}.json").read_text())
    own = {key: entry["value"] for key, entry in data["parameters"].items()}
    borrowed = named(data["like"]).parameters if "like" in data else {}
    return Gpu(data["title"], Arch.parse(data["arch"]), data["validated"], borrowed | own)
