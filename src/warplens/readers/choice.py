"""Choose the architecture to take from an input that has several."""

from collections.abc import Collection

from warplens.errors import InputError
from warplens.program.arch import Arch

DEFAULT_ARCH = Arch(90, "a")


def listed(archs: Collection[Arch]) -> str:
    """Name some architectures in order, for a message."""
    return ", ".join(map(str, sorted(archs, key=lambda arch: (arch.number, arch.suffix))))


def choose_arch(present: Collection[Arch], wanted: Arch | None, notes: list[str]) -> Arch:
    """Choose `wanted` if it is given; else Hopper, whose results were recorded on hardware; else the newest."""
    ordered = sorted(present, key=lambda arch: (arch.number, arch.suffix))
    if wanted:
        matching = [arch for arch in ordered if arch.number == wanted.number]
        if not matching:
            raise InputError(f"there is no code for {wanted} here, only for {listed(present)}")
        return wanted if wanted in matching else matching[-1]
    chosen = max(reversed(ordered), key=lambda arch: arch.number == DEFAULT_ARCH.number)
    if len(ordered) > 1:
        notes.append(f"using {chosen}, of {listed(present)} (--arch chooses another)")
    return chosen
