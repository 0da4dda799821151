import os
import subprocess
import sys
from pathlib import Path

import pytest

import warplens
from warplens.dropin import cache_warming


def test_common_code_is_compiled_once(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    subprocess.run([sys.executable, "-m", cache_warming.__name__, "common", "rarer"], check=True)
    assert len(os.listdir(tmp_path / "code")) > 100
    monkeypatch.setattr(subprocess, "Popen", None)
    with cache_warming.in_background():
        pass


@pytest.mark.parametrize("name", ["common.sass", "rarer.sass"])
def test_every_instruction_that_warms_the_cache_is_modelled(name):
    [kernel] = warplens.load(Path(cache_warming.__file__).with_name(name), "sm_90a").values()
    assert not kernel.internal.facts.refusals
