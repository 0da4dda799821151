"""The GPUs that can be modelled. Each is a data file, which may take the parameters that it omits from another."""

import functools
import json
from dataclasses import dataclass, replace
from pathlib import Path

from warplens.errors import InputError
from warplens.program.arch import Arch

FOLDER = Path(__file__).with_name("gpus")
DEFAULT = "h100"
SHARED_INTERVALS = (
    *("dram_interval", "l2_allocate_interval", "l2_read_interval", "l2_write_interval", "l2_partial_interval"),
    *("l2_read_request", "l2_write_request", "l2_update_request"),
    *("atomic_interval", "atomic_pass_interval", "atomic_clash_interval"),
)
"""The intervals of the resources that all SMs share."""
_OUTSIDE_SMS = (*SHARED_INTERVALS, "dram_latency", "dram_spread", "dram_load_latency", "launch")
_CLOCKS = range(100, 5001)


@dataclass(frozen=True)
class Gpu:
    """The model of one GPU.

    `errors` is the name under which `errors.json` has its measured errors, or None if no measurement backs it.
    """

    title: str
    arch: Arch
    errors: str | None
    parameters: dict[str, float]

    def at(self, megahertz: float) -> "Gpu":
        """Return this GPU with its SMs at another clock. L2 and DRAM keep theirs, so their times in cycles change."""
        ratio = megahertz / self.parameters["megahertz"]
        scaled = {name: self.parameters[name] * ratio for name in _OUTSIDE_SMS}
        clocks = {"megahertz": megahertz, "tensor_megahertz": megahertz}
        return replace(self, parameters=self.parameters | scaled | clocks)


def _names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.json"))


def for_arch(arch: Arch) -> str | None:
    """Return the name of the first modelled GPU that has this architecture, if there is one."""
    return next((name for name in _names() if named(name).arch.number == arch.number), None)


@functools.cache
def named(name: str) -> Gpu:
    """Load a GPU's model. A name such as `a100@765` also gives the SMs' clock, in MHz."""
    model, has_clock, clock = name.partition("@")
    known = _names()
    if model not in known:
        raise InputError(f"there is no model of the GPU {model!r}; expected one of {', '.join(known)}")
    if has_clock:
        if clock not in map(str, _CLOCKS):
            raise InputError(f"expected a clock from {_CLOCKS[0]} to {_CLOCKS[-1]} MHz after the @, not {clock!r}")
        return replace(named(model).at(int(clock)), title=f"{named(model).title} at {clock} MHz")
    data = json.loads((FOLDER / f"{name}.json").read_text())
    own = {key: entry["value"] for key, entry in data["parameters"].items()}
    borrowed = named(data["like"]).parameters if "like" in data else {}
    return Gpu(data["title"], Arch.parse(data["arch"]), data["errors"], borrowed | own)
