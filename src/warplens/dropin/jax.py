"""Make JAX find the simulated GPU and the stand-ins, and choose the defaults of XLA that suit a simulator.

JAX looks for a GPU among the device nodes, which only the system could add. So that one function of its is replaced.
"""

import ctypes
import os
import re
import sys
from types import ModuleType

from warplens.dropin.host import program_threads
from warplens.dropin.loading import imports, objects
from warplens.dropin.session import Autotuning, blind_spot, not_run, say, settings
from warplens.dropin.status import Status

_PLUGINS = ("jax_plugins.xla_cuda12", "jax_plugins.xla_cuda13")
_PLUGIN_FILE = re.compile(r"/(jax_cuda\d+_plugin|jax_plugins/xla_cuda\d+)/[^/]+\.so$")
_OWN_CONVOLUTIONS = "--xla_disable_hlo_passes=conv-rewriter,conv-fusion-rewriter"
# Without the autotuner, XLA 0.10 takes a Triton product whose PTX counts each int8 factor twice.
_NO_AUTOTUNING = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
_ALLOCATOR = "XLA_PYTHON_CLIENT_ALLOCATOR"
_EXACT_ALLOCATOR = "cuda_async"
_CACHING = f"an array's overruns and unwritten memory may not be found with this allocator: leave {_ALLOCATOR} unset"
_TEMPORARIES = "the temporaries of one XLA computation share an allocation, so overruns among them are not found"
_ON_THE_CPU = "JAX runs on its CPU, because {cause}, or set JAX_PLATFORMS=cpu if the CPU is meant"
_NO_PLUGIN = "its CUDA plugin is missing or has failed. Install `jax[cuda13]`"
_HIDDEN = "CUDA_VISIBLE_DEVICES hides every GPU. Unset that"


class _State:
    has_started = False
    """Whether JAX has taken the simulated GPU."""
    recovers = False


def expect_recoveries() -> None:
    """Note that the session reports each fault and then forgets it, as it does after a test or a notebook's cell."""
    _State.recovers = True


def has_started() -> bool:
    return _State.has_started


def must_not_see_faults() -> bool:
    """XLA closes a stream for good once it sees a fault, and the arrays and tests that follow would be lost with it."""
    return _State.recovers and _State.has_started


def _rebind_plugin() -> None:
    from warplens.dropin.loading import rebinding  # Programs without JAX need not wait for its imports.

    rebinding.rebind([each for each in objects.mappings() if _PLUGIN_FILE.search(each.path)])


def _are_gpus_hidden() -> bool:
    return "CUDA_VISIBLE_DEVICES" in os.environ and ctypes.CDLL("libcuda.so.1").cuInit(0) == Status.NO_DEVICE


def _has_gpu() -> bool:
    """Tell JAX whether there is a GPU. It asks before it starts its CUDA backend, or if it has no such backend."""
    if "cuda" not in sys.modules["jax._src.xla_bridge"]._backend_factories:  # noqa: SLF001
        if sys.modules["jax"].config.values.get("jax_platform_name") != "cpu":
            say(_ON_THE_CPU.format(cause=_HIDDEN if _are_gpus_hidden() else _NO_PLUGIN), once=True)
            not_run("JAX ran on its CPU")
        return False
    _rebind_plugin()
    program_threads.ignore_native_polling()
    _State.has_started = True
    if settings().check:
        blind_spot(_TEMPORARIES if os.environ.get(_ALLOCATOR) == _EXACT_ALLOCATOR else _CACHING)
    return True


def replace_search() -> None:
    """Take the place of JAX's search for a GPU."""
    vars(sys.modules["jax._src.hardware_utils"])["has_visible_nvidia_gpu"] = _has_gpu


def _choose_defaults() -> None:
    """Put our flags before the program's own, which win because XLA takes the last value of a flag."""
    given = os.environ.get("XLA_FLAGS", "")
    flags = _OWN_CONVOLUTIONS if settings().autotuning == Autotuning.ALL else f"{_OWN_CONVOLUTIONS} {_NO_AUTOTUNING}"
    is_file = bool(given.strip()) and not given.lstrip().startswith("--")
    if flags not in given and not is_file:
        os.environ["XLA_FLAGS"] = f"{flags} {given}".strip()
    if settings().check:
        os.environ.setdefault(_ALLOCATOR, _EXACT_ALLOCATOR)


def _adapt(plugin: ModuleType) -> None:
    """Adapt the plugin before it asks the libraries for their versions. The program has set its variables by now."""
    replace_search()
    _rebind_plugin()
    _choose_defaults()


def prepare() -> None:
    """Adapt JAX when it imports its CUDA plugin, which it does at its first computation."""
    for name in _PLUGINS:
        imports.after_import(name, _adapt)
