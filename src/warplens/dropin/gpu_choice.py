"""Settle the architecture and the timing model of a session, from what the user has asked for."""

from warplens.dropin.session import Settings
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.timing import gpu as gpus


def arch_for(arch: str | None, gpu: str | None) -> str:
    """Return the architecture: the one that was asked for, or else that of the named GPU, or else the default."""
    if not gpu:
        return arch or Settings.arch
    model = gpus.named(gpu)
    chosen = arch or Settings.arch
    if Arch.parse(chosen).number == model.arch.number:
        return chosen
    if arch:
        raise InputError(f"the {model.title} is {model.arch}, and not {arch}; leave out the architecture")
    return str(model.arch)


def model_of(settings: Settings) -> str | None:
    """Return the name of a session's timing model, or None if there is none for its architecture."""
    return settings.gpu or gpus.for_arch(Arch.parse(settings.arch))


def timed_model(settings: Settings) -> str:
    """Return the name of the timing model of a session that needs one."""
    if model := model_of(settings):
        return model
    raise InputError(f"there is no timing model for {settings.arch}; name a GPU that has one, such as {gpus.DEFAULT}")
