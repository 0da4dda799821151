"""Start a session in this process, which was not started by `warplens exec`."""

import atexit
import contextlib
import ctypes
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable

from warplens.dropin import cache_warming, environment
from warplens.dropin.loading import objects, static
from warplens.dropin.session import Settings

_CUDA_LIBRARY = re.compile(r"lib(cuda|cudart|cublas|cublasLt|cufft|cusolver|cusparse|curand)[.-]")
_FRAMEWORKS = {"torch": "PyTorch", "jax": "JAX", "cupy": "CuPy"} | {
    name: name for name in ("numba.cuda", "cuda.bindings")
}


def earlier_cuda_user() -> str | None:
    """Name whatever has loaded CUDA's own libraries already, after which ours can't take their place."""
    mapped = {mapping.path for mapping in objects.mappings()}
    for path in sorted(path for path in mapped if ".so" in path and os.path.isfile(path)):
        if _CUDA_LIBRARY.match(os.path.basename(path)) or static.has_runtime(path):
            imported = [name for module, name in _FRAMEWORKS.items() if module in sys.modules]
            return imported[0] if imported else os.path.basename(path)
    return None


def start(settings_in: Callable[[str], Settings]) -> Settings:
    """Write a session's libraries into a new folder, and load them. The processes that this one starts get them too."""
    folder = tempfile.mkdtemp(prefix="warplens-", dir=environment.sessions_parent())
    try:
        settings = settings_in(folder)
        atexit.register((warming := contextlib.ExitStack()).close)
        warming.enter_context(cache_warming.in_background(settings.check))
        os.environ.update(environment.prepare(settings))
    except BaseException:
        shutil.rmtree(folder)
        raise
    for library in environment.SONAMES:
        ctypes.CDLL(os.path.join(folder, library), ctypes.RTLD_GLOBAL)
    return settings
