"""The strings that the native code of a forwarding library needs: paths, messages, and the scripts that it runs."""

import json
import sys
import sysconfig
from pathlib import Path

from warplens.dropin import abi
from warplens.dropin.loading.state import EMBEDDED, PythonApi
from warplens.native.records import layout

# Importing `signal` takes Ctrl-C from a program that has no handler of its own, even in an embedded interpreter.
_ON_EMBEDDING = f"""import signal
if signal.getsignal(signal.SIGINT) is signal.default_int_handler: signal.signal(signal.SIGINT, signal.SIG_DFL)
{EMBEDDED} = True"""
SONAME_PREFIX = "libcudart."
IN_EVERY_RUNTIME = "__cudaRegisterFatBinary"
ONLY_BEFORE_13 = "cudaThreadSynchronize"  # Earlier runtimes have other structures under the same names.
ONLY_IN_12 = "cudaGetDeviceProperties_v2"
_REFUSAL = "the program used CUDA too late in Python's shutdown for warplens to serve it"


def texts() -> dict[str, str]:
    """Return the string for each `_text` field of `LibraryState`."""
    library = Path(sysconfig.get_config_var("LIBDIR") or "", sysconfig.get_config_var("INSTSONAME") or "")
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    candidates = (library, Path(sys.base_prefix, "lib", name))
    version = sys.version_info[:2]
    paths = [path for path in sys.path if path and Path(path).is_absolute()]
    # Another installation of the same version of Python imports warplens from this one.
    script = (
        f"import sys\nif sys.version_info[:2] == {version}: sys.path += [p for p in {paths!r} if p not in sys.path]\n"
        "import warplens.dropin.bootstrap\nwarplens.dropin.bootstrap.attach()"
    )
    startup_failure = (
        f"warplens: can't start in this program. A Python program needs warplens installed, or Python {version[0]}."
        f"{version[1]}; any other needs {name}, which Debian has in libpython{version[0]}.{version[1]} and conda-forge "
        "in libpython\n"
    )
    return {
        "python_api_text": "\0".join(layout(PythonApi)),
        "libpython_text": next((str(path) for path in candidates if ".so" in path.name and path.exists()), name),
        "executable_text": sys.executable,
        "embedding_script_text": _ON_EMBEDDING,
        "attaching_script_text": script,
        "startup_failure_text": startup_failure,
        "refusal_message_text": f"warplens: {_REFUSAL}\n",
        "refusal_entry_text": json.dumps({"not_run": _REFUSAL}) + "\n",
        "shutdown_error_text": "driver shutting down",
        "program_path_text": "/proc/self/exe",
        "kernel_section_text": ".nvFatBinSegment",
        "symbol_section_text": ".symtab",
        "runtime_symbol_text": IN_EVERY_RUNTIME,
        "bindings_file_text": "/cuda/bindings/cyruntime.",
        "runtime_file_text": "/libcudart",
        "soname_prefix_text": SONAME_PREFIX,
        "prefix_text": "cuda",
        "inner_prefix_text": "__cuda",
        "only_in_12_text": ONLY_IN_12,
        "only_before_13_text": ONLY_BEFORE_13,
        "runtime_12_text": abi.RUNTIMES[12],
        "runtime_13_text": abi.RUNTIMES[13],
        "libgcc_text": "libgcc_s.so.1",
        "clear_cache_text": "__clear_cache",
        "profiler_text": "getprofile",
    }
