"""What `exec --check` follows from one command to the next."""

import re
import sys
import types

import pytest
from support import need_module

from warplens.dropin.checking import padding, undefined

FAULTS = {
    "short_grid": r"uninitialized: a copy brings 4 bytes to the host .* from offset 124 of allocation 1",
    "small_array": r"uninitialized: a copy brings 4 bytes to the host .* from offset 12 of allocation 1",
    "every_other": r"uninitialized: a copy brings 256 bytes to the host .* from offset 4 of allocation 1",
    "last_of_a_vector": r"uninitialized: a copy brings 4 bytes to the host .* from offset 28 of allocation 2",
    "direction": r"out-of-bounds: .* needs device memory there.* its direction must match",
    "host_pointer": r"out-of-bounds: .*a pointer to the host's memory",
    "accumulator": r"uninitialized: a copy brings 4 bytes .* in count at between_launches.cu:\d+",
    "branch": r"uninitialized: thread \(16, 0, 0\) .* never written",
    "address": r"uninitialized: thread \(16, 0, 0\) .* takes an address from",
    "copied_on": r"uninitialized: a copy brings 64 bytes",
    "padding": r"uninitialized: a copy brings 256 bytes",
    "pitch": r"uninitialized: a copy brings 20 bytes",
    "last_word": r"out-of-bounds: thread \(6, 0, 0\) .* offset 6 of allocation 4 .* which has 6 bytes",
    "event": r"race: `\w+` in stream \d \w+ offset 0 of allocation 1 .* which `\w+` in stream \d",
    "early_event": "race: ",
    "through_host": "race: ",
    "copy": r"race: .*a copy in stream 2",
    "default_stream": r"race: .*a fill in the default stream",
    "halves": r"race: .*offset 4 of allocation 1",
    "atomics": "race: ",
    "early_free": "race: a free in stream 2 frees allocation 4",
    "graph": r"race: `consume` in node 1 of a graph .* add an edge",
    "early_read": "race: the host uses allocation 3 .* while a copy in stream 1 may still be writing it",
    "early_write": "race: the host changes allocation 3",
    "managed": "race: the host uses allocation 4 .* while `produce`",
}


@pytest.fixture
def program(built):
    return built("between_launches", "shared", "-lineinfo", "-g")


def said(done):
    return " ".join(done.stderr.split())


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_found_and_its_twin_is_clean(execute, program, name):
    good = execute("--check", program, name)
    assert good.returncode == 0, good.stderr
    bad = execute("--check", program, name, "bad")
    assert bad.returncode == 1 and re.search(FAULTS[name], said(bad)), bad.stderr
    assert re.search(r"main \(between_launches.cu:\d+\)", bad.stderr), bad.stderr


@pytest.mark.parametrize(
    ("name", "flag", "words"),
    [("leak", "--leaks", "leak: allocation 2"), ("stored", "--undefined-stores", "uninitialized: thread")],
)
def test_what_needs_a_flag_says_so(execute, program, name, flag, words):
    plain = execute("--check", program, name, "bad")
    assert plain.returncode == 0 and flag in plain.stderr
    asked = execute("--check", flag, program, name, "bad")
    assert asked.returncode == 1 and words in asked.stderr
    clean = execute("--check", flag, program, name)
    assert clean.returncode == 0 and flag not in clean.stderr


def test_a_build_without_lines_says_so(execute, built):
    done = execute("--check", built("between_launches"), "event", "bad")
    assert "main" in done.stderr and "build with -g" in done.stderr


def test_a_python_programs_stack(execute, tmp_path):
    (script := tmp_path / "script.py").write_text("""import ctypes
cuda = ctypes.CDLL("libcudart.so.13")
cuda.cudaMalloc(ctypes.byref(pointer := ctypes.c_void_p()), ctypes.c_size_t(8))
def fetch(): cuda.cudaMemcpy(ctypes.create_string_buffer(8), pointer, ctypes.c_size_t(8), 2)
fetch()""")
    done = execute("--check", sys.executable, script)
    assert "is from: fetch (script.py:4) <module> (script.py:5) the memory is from: <module> (script.py:3)" in said(
        done
    )


@pytest.mark.parametrize(
    ("given", "seen"),
    [("", "backend:cudaMallocAsync"), ("a:1", "a:1,backend:cudaMallocAsync"), ("backend:native", "backend:native")],
)
def test_pytorch_is_asked_for_an_allocation_for_each_tensor(execute, monkeypatch, given, seen):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", given)
    assert execute("--check", "printenv", "PYTORCH_CUDA_ALLOC_CONF").stdout.strip() == seen


@pytest.mark.parametrize(
    ("name", "has_structures"), [("at_cuda_detail::cub::Reduce<int>", True), ("at::fill<cub::Sum>", False)]
)
def test_under_pytorch_only_thrust_and_cub_store_structures(monkeypatch, name, has_structures):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert padding.may_store_structures(types.SimpleNamespace(name=name, signature=name)) == has_structures


@pytest.mark.slow
def test_numba_has_padding_only_in_records(execute, tmp_path):
    need_module("numba")
    (script := tmp_path / "script.py").write_text("""import numpy as np
from numba import cuda
@cuda.jit
def numbers(out): out[cuda.threadIdx.x] = 1
@cuda.jit
def records(out): out[0].value, out[0].tag = 1, 2
records[1, 1](out := cuda.device_array(1, np.dtype([("value", "f8"), ("tag", "i4")], align=True)))
out.copy_to_host()
numbers[1, 3](out := cuda.device_array(4, np.int8))
out.copy_to_host()""")
    shown = said(execute("--check", sys.executable, script))
    assert "1 finding" in shown and re.search(r"from offset 3 of .* `__main__::numbers\[abi:v\d+\]` wrote it", shown)


def test_a_use_with_no_sources_does_not_resolve_the_stack():
    assert not undefined.Use({}, stack=None).is_reported
