import os
import subprocess
import sys

from warplens.dropin import cache_warming


def test_common_code_is_compiled_once(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    subprocess.run([sys.executable, "-m", cache_warming.__name__, "plain"], check=True)
    assert len(os.listdir(tmp_path / "code")) > 100
    monkeypatch.setattr(subprocess, "Popen", None)
    with cache_warming.in_background():
        pass
