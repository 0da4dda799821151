"""Make Triton's autotuner do what the session asks for: rank by prediction, take one configuration, or run them all.

The host's times say nothing about a GPU's, and each configuration is a kernel that must be compiled and watched. So
unless times are predicted, the first configuration that compiles and fits is as good as any other.
"""

import math
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from warplens.dropin import session
from warplens.dropin.session import Autotuning
from warplens.dropin.triton.imports import when_defined

_REMARKS = {
    Autotuning.PREDICTED: "Triton's autotuner ranked the configurations by their predicted times",
    Autotuning.FIRST: "Triton's autotuner took only the first valid configuration; "
    "`exec --all-configs` and `pytest --warplens-all-configs` run them all",
    Autotuning.ALL: "Triton's autotuner ran all the configurations",
}


def follow_session() -> None:
    """Have the autotuner choose as the session's settings say."""
    when_defined("triton.runtime.autotuner", "Autotuner", lambda found: _patch(found, session.settings().autotuning))


def _patch(autotuner: Any, mode: Autotuning) -> None:
    prune_configs = autotuner.prune_configs

    def configs_to_try(tuner: Any, keywords: dict[str, Any]) -> list[Any]:
        # A choice from the disk would skip the runs, and one made here must not reach a real GPU through the disk.
        tuner.cache_results = False
        configs: list[Any] = prune_configs(tuner, keywords)
        if len(configs) > 1:
            session.blind_spot(_REMARKS[mode])
        if mode != Autotuning.FIRST:
            return configs
        valid = (each for each in configs if _is_valid(tuner, each, tuple(tuner.nargs.values()), keywords))
        return [next(valid, configs[0])]  # If none is valid, the launch raises Triton's own error.

    def rank_by_validity(tuner: Any, *arguments: Any, config: Any, **keywords: Any) -> list[float]:
        return [0.0 if _is_valid(tuner, config, arguments, keywords) else math.inf] * 3

    autotuner.prune_configs = configs_to_try
    if mode == Autotuning.FIRST:
        autotuner._bench = rank_by_validity  # noqa: SLF001


def _is_valid(tuner: Any, config: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> bool:
    """Compile and load a configuration without running it. Return False for the errors that Triton skips."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.errors import OutOfResources, PTXASError

    keywords = keywords | config.all_kwargs()
    if config.pre_hook:  # It may set the shapes of tensor descriptors, on which the code depends.
        config.pre_hook(tuner.nargs | keywords)
    try:
        if (kernel := tuner.fn.run(*arguments, **keywords | {"warmup": True})) is not None:
            kernel._init_handles()  # noqa: SLF001
    except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
        return False
    return True


def _synchronize() -> None:
    torch = sys.modules.get("torch")
    if torch and torch.version.cuda:
        torch.cuda.synchronize()


def measure(call: Callable[[], object], quantiles: Sequence[float] | None = None, **_: object) -> Any:
    """Return the milliseconds of one call for the autotuner: the predicted ones if it ranks by those, or the host's."""
    from warplens.dropin import entry
    from warplens.dropin.model import repeats

    policy = entry.system().policy
    trial: list[float] | None = [] if policy.settings.autotuning == Autotuning.PREDICTED else None
    _synchronize()
    start = time.perf_counter()
    with entry.system().lock:
        repeats.forget()
        policy.trial = trial
    try:
        call()
        _synchronize()
    finally:
        policy.trial = None
    milliseconds = 1000 * (time.perf_counter() - start) if trial is None else sum(trial) / 1000
    return [milliseconds] * len(quantiles) if quantiles else milliseconds
