"""Build a cell as a program, and run it under `warplens exec`."""

import codecs
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from warplens.api import stored
from warplens.api.recorded import RecordedLaunch
from warplens.dropin import environment
from warplens.errors import InputError
from warplens.notebook import crashes
from warplens.program.arch import Arch
from warplens.readers.cuda import nvcc
from warplens.readers.toolchain import tools

_READ_BYTES = 1 << 16
_NO_COMPILER = (
    "`%%cuda` needs a C++ compiler such as g++, which `sudo apt install g++` installs on Debian and Ubuntu; without "
    "one, `warplens.loads` still builds kernels, and you launch them from Python"
)


def build(text: str, source: Path, arch: Arch, options: Sequence[str]) -> Path:
    """Build a program with line information, and show the compiler's warnings. Lines count from the magic's own."""
    if not nvcc.host_compiler(tuple(options)):
        raise InputError(_NO_COMPILER)
    compiler = tools.nvcc(arch)
    folder = source.parent
    source.write_text(f"\n{text}")
    environment.write_libraries(folder)
    program = folder / "cell"
    lines = [] if "-G" in options else ["-lineinfo"]
    libraries = ["-cudart=shared", "-L", str(folder), "-L", str(compiler.parent.parent / "lib")]
    sources = [source.name, crashes.write_handler(program).name]
    words = [f"-arch={arch}", "-g", *lines, "-I", os.getcwd(), *libraries, *sources, *options, "-o", program.name]
    done = tools.run([str(compiler), *words], folder, folder)
    log = (done.stdout + done.stderr).decode(errors="replace")
    if "undefined reference to `main'" in log:
        raise InputError("the cell needs a `main` that launches its kernels; `warplens.loads` takes kernels alone")
    sys.stderr.write(log)
    if done.returncode:
        raise InputError("the cell does not compile")
    return program


def run(program: Path, options: Sequence[str], saved: Path | None) -> int:
    """Run a program, show its output as it comes, and return its status. Its launches are `saved` in a folder."""
    capture = ["--capture", str(saved)] if saved else []
    words = [sys.executable, "-m", "warplens", "exec", *options, *capture, "--", str(program)]
    pipe = subprocess.PIPE
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, process_group=0) as process:
        try:
            _forward_output(process)
            return process.wait()
        finally:
            if process.poll() is None:  # The cell was interrupted.
                os.killpg(process.pid, signal.SIGKILL)


def _forward_output(process: "subprocess.Popen[bytes]") -> None:
    with selectors.DefaultSelector() as selector:
        for pipe, stream in ((process.stdout, sys.stdout), (process.stderr, sys.stderr)):
            assert pipe
            selector.register(pipe, selectors.EVENT_READ, (stream, codecs.getincrementaldecoder("utf-8")("replace")))
        while selector.get_map():
            for ready, _ in selector.select():
                stream, decoder = ready.data
                data = os.read(ready.fd, _READ_BYTES)
                stream.write(decoder.decode(data, final=not data))
                if not data:
                    selector.unregister(ready.fileobj)


def saved_launches(folder: Path) -> list[RecordedLaunch]:
    """Open a folder's launches, in their order. They stay usable once the folder has been removed."""
    paths = sorted(folder.glob("*.launch"), key=lambda path: int(path.name.partition("-")[0]))
    return [RecordedLaunch(stored.open_file(str(path))) for path in paths]
