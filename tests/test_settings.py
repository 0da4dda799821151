"""Settings from environment variables."""

import llvmlite.binding as llvm
import pytest
from support import ROOT, command

import warplens
from warplens.native.host import host

LAUNCH = ("--block", 8, "--", "f32[8]", "f32[8]", 2, 8)


def test_an_unknown_tier_is_refused(capsys, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "off")
    status, _, errors = command(capsys, "run", ROOT / "examples/saxpy.cu", *LAUNCH)
    assert status == 2 and "WARPLENS_TUNING is 'off'; it may be 'interpreted' or" in errors


@pytest.mark.parametrize(("level", "cause"), [("avx2", "it may be 'x86-64-v3' or"), ("x86-64-v4", "lacks AVX512F")])
def test_code_is_not_compiled_for_a_processor_that_could_not_run_it(monkeypatch, level, cause):
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(avx2=True, avx512f=False))
    monkeypatch.setenv("WARPLENS_CPU", level)
    with pytest.raises(warplens.InputError, match=cause):
        host.__wrapped__()
