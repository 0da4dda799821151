"""The entry point of the `warplens` process. It prepares the interpreter before the heavy imports."""

import gc
import os
import signal
import sys


def _unwind(number: int, frame: object) -> None:
    """Handle a signal by raising `SystemExit`, so that temporary files are removed."""
    sys.exit(128 + number)


def start() -> None:
    gc.set_threshold(100_000)
    for request in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(request) == signal.SIG_DFL:
            signal.signal(request, _unwind)
    # NumPy's BLAS would start a thread for each core. The programs that `exec` runs must not inherit this limit.
    is_ours = "OPENBLAS_NUM_THREADS" not in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from warplens.cli import main

    if is_ours:
        del os.environ["OPENBLAS_NUM_THREADS"]
    status = main()
    gc.freeze()  # Collecting at exit frees nothing that the system won't.
    sys.exit(status)


if __name__ == "__main__":
    start()
