"""Which architecture to take from an input that has several."""

from collections.abc import Collection

from warplens.errors import InputError
from warplens.program.arch import Arch

DEFAULT_ARCH = Arch(90, "a")


def choose_arch(present: Collection[Arch], wanted: Arch | None, notes: list[str]) -> Arch:
    """The wanted one; else Hopper, whose results were recorded on hardware; else the newest."""
    ordered = sorted(present, key=lambda arch: (arch.number, arch.suffix))
    listed = ", ".join(map(str, ordered))
    if wanted:
        matching = [arch for arch in ordered if arch.number == wanted.number]
        if not matching:
            raise InputError(f"there is no code for {wanted} here, only for {listed}")
        return wanted if wanted in matching else matching[-1]
    chosen = max(reversed(ordered), key=lambda arch: arch.number == DEFAULT_ARCH.number)
    if len(ordered) > 1:
        notes.append(f"using {chosen}, of {listed} (--arch chooses another)")
    return chosen
