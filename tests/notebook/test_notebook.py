"""The magics and `install`, in a real Jupyter kernel."""

import os
import re
import tempfile

import nbclient
import nbformat
import pytest
from support import ROOT, need_host_compiler, need_module

pytestmark = pytest.mark.slow


def run(notebook, **options):
    """Run a notebook, and return all that each cell of code showed.

    Its kernel shares no port and no history with another test's. Only pytest's time-out applies, since the client
    drops any output that comes after its own.
    """
    client = nbclient.NotebookClient(notebook, timeout=None, startup_timeout=3600, iopub_timeout=3600, **options)
    with tempfile.TemporaryDirectory() as folder:  # The path of a socket must be short.
        manager = client.create_kernel_manager()
        manager.transport, manager.ip = "ipc", f"{folder}/kernel"
        client.execute(env=os.environ | {"IPYTHONDIR": folder})

    def shown(output):
        return output.get("text") or output.get("evalue") or "".join(output.get("data", {}).values())

    return ["".join(map(shown, cell.outputs)) for cell in notebook.cells if cell.cell_type == "code"]


def cells(*sources):
    return nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))


def test_the_example_goes_from_a_race_to_a_tuned_kernel():
    need_host_compiler()
    example = nbformat.read(ROOT / "examples/from_race_to_tuned.ipynb", 4)
    _, racy, sides, mended, timing, tuned, comparison, report, listing = run(example)
    assert "race: " in racy and "In[2].cu:9" in racy and "__syncthreads()" in racy
    assert "STS" in sides and "LDS" in sides
    assert all("0 wrong elements" in text and "no findings in 1 launch" in text for text in (mended, tuned))
    assert "<pre" in timing and "bank" in timing
    (conflicts, before), (none, after) = re.findall(r"(\d+) bank conflicts, (\d+) cycles", comparison)
    assert int(conflicts) > int(none) == 0 and int(before) > int(after)
    assert "<iframe" in report and "tile[y][x]" in report and "threadIdx.x" in listing


def test_options_times_and_mistakes_in_a_cell():
    need_host_compiler()
    body = '#include <cstdio>\n__global__ void k() { printf("<b>%d\\n", N); }\nint main() { k<<<1, 1>>>(); return 3; }'
    mistakes = f"%%cuda\n{body}", "%%cuda --chek\n;", "%%sass\nwhat?", "%%cuda\n__global__ void k() {}"
    notebook = cells("%load_ext warplens", f"%%cuda --time --leaks -c -DN=7\n{body}", *mistakes)
    _, timed, broken, misspelt, unread, bare = run(notebook, allow_errors=True)
    assert "needs a `main`" in bare
    assert "<b>7" in timed and "predicted" in timed and "exit status is 3" in timed and "no findings" in timed
    assert 'In[3].cu(3): error: identifier "N"' in broken and "--chek" in misspelt and "UsageError" in unread
    assert "Traceback" not in broken + misspelt + unread


@pytest.mark.parametrize(("options", "statement"), [("", "return *p;"), ("--check", "puts((char*)p); return 0;")])
def test_a_crash_on_the_host_has_its_line(options, statement):
    need_host_compiler()
    body = f"#include <cstdio>\nint main() {{\n  int* p; cudaMalloc(&p, 4);\n  {statement}\n}}"
    _, shown = run(cells("%load_ext warplens", f"%%cuda {options}\n{body}"))
    assert f"a pointer to device memory\n  --> In[2].cu:5\n   | {statement}\n" in shown


def test_an_installed_gpu_shows_each_cells_findings_under_it_and_outlasts_a_fault():
    need_module("numba")
    kernel = "@cuda.jit\ndef put(out, step):\n    out[cuda.threadIdx.x * step] = cuda.threadIdx.x\n"
    notebook = cells(
        "import warplens\nwarplens.install(check=True)\nfrom numba import cuda",
        f"{kernel}out = cuda.to_device([0] * 32)\nput[1, 32](out, 0)",
        "put[1, 32](out, 0)",
        "put[1, 32](out, 99)",
        "warplens.install(check=True)\nwith warplens.record() as launches:\n    put[1, 32](out, 1)\nlaunches",
        "warplens.install(devices=2)",
        f"{kernel.replace('jit', 'jit(lineinfo=True)')}put[1, 32](out, 0)",
    )
    _, racy, repeated, faulty, clean, changed, located = run(notebook, allow_errors=True)
    assert "race: " in racy and "1 finding" in racy and "out-of-bounds" in faulty
    assert "race: " in repeated and "lineinfo=True" in repeated
    assert "no findings in 1 launch" in clean and "256 bytes" in clean and "is the GPU already" in changed
    assert "In[7]:3" in located and "(In[7]:4)" in located and not re.search(r"\d\.py:", located), located
