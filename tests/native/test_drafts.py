"""A native module may start without optimization, and is replaced while its callers keep their addresses."""

import ctypes
import importlib
import sys

import pytest

from warplens.codegen.background import __main__ as server
from warplens.codegen.background import client, drafts
from warplens.native import jit, linking

SOURCE = """
from warplens.native.decorators import native

@native
def _square(a: int) -> int:
    return a * a

@native
def squares(count: int) -> int:
    total = 0
    for number in range(count):
        total += _square(number)
    return total

@native
def digits(a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int) -> int:
    return ((((((a * 10 + b) * 10 + c) * 10 + d) * 10 + e) * 10 + f) * 10 + g) * 10 + h
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    package = f"drafted_{tmp_path.name}"
    (tmp_path / package).mkdir()
    (tmp_path / package / "sums.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(linking, "_drafts", {})
    monkeypatch.setattr(linking, "_draftable_packages", set())
    linking.allow_drafts(package)
    yield importlib.import_module(f"{package}.sums")
    del sys.modules[package], sys.modules[f"{package}.sums"]


def results(module):
    return linking.callable_of(module.squares)(10), linking.callable_of(module.digits)(*range(1, 9))


def test_callers_of_a_draft_reach_the_optimized_code_later(module):
    assert results(module) == (285, 12345678) and linking.drafts() == [module.__name__]
    table = linking._drafts[module.__name__].table
    drafts.replace_now()
    assert list(table) == [linking.address_of(module.digits), linking.address_of(module.squares)]
    assert results(module) == (285, 12345678) and not linking.drafts()
    table[1] = ctypes.cast(other := ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(abs), ctypes.c_void_p).value
    assert linking.callable_of(module.squares)(-7) == other(7)


def test_another_process_optimizes_a_draft_and_the_next_run_needs_none(module, monkeypatch):
    jobs = []
    monkeypatch.setattr(client, "submit", lambda job: jobs.append(job) or True)
    results(module)
    for _ in range(2):
        drafts.replace_when_ready()
    [job] = jobs
    assert linking.drafts()
    server.carry_out(job)
    monkeypatch.setattr(jit, "entry", lambda *_: pytest.fail("it was compiled again"))
    drafts.replace_when_ready()
    assert not linking.drafts() and results(module) == (285, 12345678)
    del linking._libraries[module.__name__]
    assert linking.address_of(module.squares) and not linking.drafts()
