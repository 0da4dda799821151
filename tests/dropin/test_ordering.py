"""Races that hide behind dependent launches, captures, calls that do not wait, and the host's use of single fields."""

import functools
import re
import sys

import pytest
from support import ROOT, nvcc

from warplens.dropin.checking.page_faults import PageFaultLog

PROBES = ROOT / "tests/recorded/conformance"
DEPENDENT = r"race: `step<.*?` in .*? {} offset \d+ of allocation {} .*? at ordering.cu:\d+, .*? has not yet waited"
# The module's variables are allocation 1, and `w`, `x`, `y` and `z` follow.
READS_Y = DEPENDENT.format("reads", 4)
FAULTS = {
    "no_wait": READS_Y + ".* cudaGridDependencySynchronize",
    "late_wait": READS_Y,
    "no_attribute": READS_Y,
    "no_trigger": READS_Y,
    "synchronized": READS_Y,
    "prefetch": DEPENDENT.format("reads", 2),
    "one_warp": "reads offset 128 of allocation 4",
    "mbarrier": READS_Y,
    "overwrite": DEPENDENT.format("writes", 3),
    "fenced": READS_Y,
    "chain": READS_Y,
    "captured": "in node 1 of a graph reads .* has not yet waited",
    "programmatic_event": READS_Y,
    "captured_event": "in node 1 of a graph reads .* has not yet waited",
    "launch_completion": "in stream 2 reads offset 0 of allocation 4 .* nothing orders the two",
    "escaped_reader": "escaped-launch: `add` .* read allocation 3 .* before `add` in node 0",
    "escaped_writer": "escaped-launch: `add` .* old result in allocation 3 .* allocation 2 .* has changed",
    "escaped_last": "escaped-launch: `add` .* a copy in stream 1 reads its old result in allocation 4",
    "escaped_to_graph_memory": "escaped-launch: `ignore` .* exists only while the graph runs",
    "escaped_fill": "escaped-launch: a fill .* set allocation 4 .* only once",
    "empty_graph": "escaped-launch: `set` .* the graph is empty",
    "relaunch": "race: .* in node 0 of a graph",
    "pageable": "race: .*a copy in the default stream .* from pageable memory may still be under way",
    "before_pageable": "race: .*`set` in the default stream",
    "pooled": "race: a free in a call on the host frees .* use cudaFreeAsync",
    "peer": "race: .*a copy in the default stream",
    "long_ago": "race: .* offset 0 of allocation 3",
    "long_ago_rows": "race: .* offset 2048 of",
    "deep_stack": r"more frames deep \S+ deep \S+ main \(ordering.cu",
    "many_pending": "race: the host uses .* while a copy",
    "rows_changed": "race: the host changes",
}
FIELDS = {
    "field": r"race: the host uses .* at offset 8 .* the host's access is in: main \(ordering.cu",
    "field_of_many": "race: the host uses .* at offset 16808",
    "part_of_copy": "race: the host uses .* at offset 28",
    "variable": "race: the host uses a module's variables",
    "through_pointer": "race: the host uses .* at offset 4",
    "told": "race: the host uses .* at offset 8",
}


def missed(patterns, texts):
    return "\n".join(f"{name}: {texts[name]}" for name in patterns if not re.search(patterns[name], texts[name]))


@pytest.fixture(scope="module")
def said(execute, built):
    """What a run of the program prints in each of its cases."""

    @functools.cache
    def run(*words):
        done = execute("--check", built("ordering", "shared", "-lineinfo", "-g", "-std=c++17", "-w"), *words)
        _, *parts = re.split(r"^case (\w+) 0$", done.stderr, flags=re.M)
        assert set(parts[::2]) == {*FAULTS, *FIELDS, "end"}, done.stderr
        return {name: " ".join(text.split()) for name, text in zip(parts[::2], parts[1::2], strict=True)}

    return run


def test_no_correct_form_has_a_finding(said):
    assert "no findings" in said()["end"], {name: text for name, text in said().items() if text}


def test_each_fault_is_found(said):
    assert not missed(FAULTS, said("bad"))


def test_the_hosts_use_of_one_field_is_found_or_the_summary_says_why_not(said):
    log = PageFaultLog()
    log.include_this_thread()
    assert not missed(FIELDS, said("bad")) if log.is_complete else "perf_event_open" in said("bad")["end"]


def test_a_call_synchronizes_only_if_it_waits_on_a_gpu(execute, tmp_path):
    """The probe reads a kernel's result after each call. That is a race exactly where a GPU's host read too early."""
    nvcc("-w", "-g", "-arch=sm_90", "-cudart=shared", PROBES / "waits.cu", "-o", tmp_path / "waits")
    done = execute("--check", "sh", "-c", f"{tmp_path / 'waits'} quickly 2>&1")
    _, *parts = re.split(r"^(\w+) 0 [01]$", "\n".join(reversed(done.stdout.splitlines())), flags=re.M)
    waited = {name: "race:" not in text for name, text in zip(parts[::2], parts[1::2], strict=True)}
    recorded = map(str.split, (PROBES / "waits.gpu.txt").read_text().splitlines())
    assert waited == {name: seen == "1" for name, _, seen in recorded}


def test_a_stack_reaches_the_test_through_deep_frames_and_autograds_thread(execute, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/framework.py").write_text("""import _thread, ctypes
cuda = ctypes.CDLL("libcudart.so.13")
def descend(depth, call): descend(depth - 1, call) if depth else call()
def fetch(size):
    cuda.cudaMalloc(ctypes.byref(pointer := ctypes.c_void_p()), ctypes.c_size_t(size))
    cuda.cudaMemcpy(ctypes.create_string_buffer(size), pointer, ctypes.c_size_t(size), 2)
def _engine_run_backward(done):
    _thread.start_new_thread(lambda: (ctypes.CDLL(None).prctl(15, b"pt_autograd_0"), fetch(16), done.release()), ())
    done.acquire()
""")
    (script := tmp_path / "script.py").write_text("""import sys, threading
sys.path.append(sys.path[0] + "/site-packages")
from framework import *
def test_forward(): descend(500, fetch.__get__(8))
def test_backward(done): done.acquire(), sys.modules["framework"]._engine_run_backward(done)
test_forward(), test_backward(threading.Lock())""")
    text = " ".join(execute("--check", sys.executable, script).stderr.split())
    assert "copy is from: test_forward (script.py:4)" in text and "copy is from: test_backward (script.py:5)" in text
