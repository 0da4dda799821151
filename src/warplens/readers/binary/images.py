"""Read the kernels of a file that holds fatbins. From each fatbin, take the image that a driver would choose."""

from collections.abc import Sequence

from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.program.module import KernelInfo, Kernels, ModuleInfo
from warplens.readers.binary import cubin, fatbin, ptx
from warplens.readers.binary.elf import Buffer
from warplens.readers.binary.fatbin import Fatbin, FatbinImage, ImageKind
from warplens.readers.choice import DEFAULT_ARCH, choose_arch, listed
from warplens.readers.toolchain import linker

_SPECIFICITY = {"": 0, "f": 1, "a": 2}


def read(data: Buffer, arch: Arch | None) -> ModuleInfo:
    """Read the kernels of all the fatbins in a file, compiling PTX and linking LTO-IR where no cubin fits."""
    fatbins = [each for each in fatbin.fatbins(data) if each.images]
    if not fatbins:
        raise InputError("this file holds no GPU code")
    notes: list[str] = []
    built = frozenset(image.arch for each in fatbins for image in each.images if image.kind is ImageKind.CUBIN)
    gpu = arch or (choose_arch(built, None, notes) if built else _default_for_ptx(fatbins))
    parts = list[Sequence[KernelInfo]]()
    unlinked = list[Fatbin]()
    unusable = list[Fatbin]()
    for each in fatbins:
        if cubins := _best(each.images, ImageKind.CUBIN, gpu):
            parts += (cubin.kernels(image.read(), image.stored) for image in cubins)
            if cubins[0].arch.number != gpu.number:
                notes.append(f"using code for {cubins[0].arch}, which runs on {gpu}")
        elif texts := _best(each.images, ImageKind.PTX, gpu):
            parts += (_compiled(image, gpu) for image in texts)
            notes.append(f"compiled the PTX for {gpu}")
        else:
            (unlinked if _best(each.images, ImageKind.LTO_IR, gpu) else unusable).append(each)
    others = listed({image.arch for each in unusable for image in each.images})
    if len(unusable) == len(fatbins):
        raise InputError(f"there is no code for {gpu} here, only for {others}")
    if unusable:
        notes.append(f"left out {len(unusable)} of {len(fatbins)} fatbins, which have code only for {others}")
    if unlinked:
        parts.append(link_lto([(linker.FATBIN, each.read()) for each in unlinked], gpu, notes))
    return ModuleInfo(Kernels.joined(parts), tuple(dict.fromkeys(notes)), other_archs=built)


def link_lto(inputs: Sequence[tuple[int, bytes]], gpu: Arch, notes: list[str]) -> Kernels:
    """Link LTO-IR, which has no machine code until then, and return its kernels."""
    try:
        image = linker.link(inputs, gpu, ["-lto"]).cubin
    except InputError as error:
        advice = "give warplens the linked program, or build without -dlto"
        raise InputError(f"this is LTO-IR, which has no machine code until it is linked; {advice}. {error}") from None
    notes.append(f"linked the LTO-IR for {gpu}; a program that it is linked into may get other code")
    return cubin.kernels(image)


def _default_for_ptx(fatbins: Sequence[Fatbin]) -> Arch:
    """Choose an architecture for fatbins that have no cubins: their newest target, unless that is too old."""
    newest = max((image.arch for each in fatbins for image in each.images), key=_preference)
    return newest if newest.number >= ptx.OLDEST_TARGET else DEFAULT_ARCH


def _preference(arch: Arch) -> tuple[int, int]:
    return arch.number, _SPECIFICITY[arch.suffix]


def _runs_on(image: FatbinImage, gpu: Arch) -> bool:
    """Whether an image is usable on `gpu`. PTX and LTO-IR without a suffix run on any later architecture."""
    is_portable = image.kind is not ImageKind.CUBIN and not image.arch.suffix
    return image.arch.number <= gpu.number if is_portable else image.arch.runs_on(gpu)


def _best(images: Sequence[FatbinImage], kind: ImageKind, gpu: Arch) -> list[FatbinImage]:
    """Return the images of one kind for exactly `gpu`, or else for the newest, most specific target that runs on it."""
    usable = [image for image in images if image.kind is kind and _runs_on(image, gpu)]
    best = max((image.arch for image in usable), key=lambda arch: (arch == gpu, _preference(arch)), default=None)
    return [image for image in usable if image.arch == best]


def _compiled(image: FatbinImage, gpu: Arch) -> Sequence[KernelInfo]:
    """Compile a PTX image for `gpu`."""
    text = image.read().rstrip(b"\0").decode(errors="replace")
    target = Arch(gpu.number, gpu.suffix or image.arch.suffix)
    return ptx.read(text, target, "input.ptx").kernels
