"""Find the line at which a cell's program has crashed.

A signal handler that is linked into the program saves the stack's addresses, and the notebook's process names them.
"""

import json
import signal
from pathlib import Path

import numpy as np

from warplens.dropin.checking import stacks
from warplens.views.sources import Sources

_CAUSES = {128 + signal.SIGSEGV: "a segmentation fault", 128 + signal.SIGBUS: "a bus error"}
_HANDLER = """
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <unistd.h>

static void *stack[64];

// The stack starts with this function, the return from the signal, and the instruction that failed.
// Return addresses follow, and the byte before each is in its call.
static void save_stack(int number) {
  int depth = backtrace(stack, 64), file = open(STACK_FILE, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  for (int frame = 2; frame < depth; frame++) {
    uintptr_t offset = (uintptr_t)stack[frame] - _r_debug.r_map->l_addr - (frame > 2);
    if (write(file, &offset, sizeof offset) < 0) break;
  }
  signal(number, SIG_DFL);
  raise(number);
}

__attribute__((constructor)) static void install() {
  backtrace(stack, 1);  // The first call loads a library, which a handler must not do.
  const int numbers[] = {SIGSEGV, SIGBUS};
  for (int number : numbers) {
    struct sigaction earlier;  // A sanitizer's handler stays.
    if (!sigaction(number, nullptr, &earlier) && earlier.sa_handler == SIG_DFL) signal(number, save_stack);
  }
}
"""


def _stack_file(program: Path) -> Path:
    return program.with_suffix(".stack")


def write_handler(program: Path) -> Path:
    """Write the handler's source beside a program that is about to be built, and return its path."""
    path = program.with_name("crash_handler.cpp")
    literal = json.dumps(str(_stack_file(program)), ensure_ascii=False)
    path.write_text(_HANDLER.replace("STACK_FILE", literal))
    return path


def describe(status: int, program: Path, source: Path) -> str:
    """Return what a message adds to an exit status: for a crash, its cause and the innermost line of the cell."""
    if status not in _CAUSES:
        return ""
    saved = _stack_file(program)
    offsets = np.fromfile(saved, np.uintp).tolist() if saved.exists() else []
    lines = (stacks.source_line(str(program), offset) for offset in offsets)
    cause = f": {_CAUSES[status]}, as when the host uses a pointer to device memory"
    if line := next((each for each in lines if each and Path(each.file).name == source.name), None):
        return f"{cause}\n  --> {line}\n   | {Sources({}).text(line._replace(file=str(source)))}"
    return cause
