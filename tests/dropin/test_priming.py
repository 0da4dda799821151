import os
import subprocess
import sys

from warplens.dropin import priming


def test_priming_compiles_common_code_once(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    subprocess.run([sys.executable, "-m", priming.__name__], check=True)
    assert len(os.listdir(tmp_path / "code")) > 100
    monkeypatch.setattr(subprocess, "Popen", None)
    with priming.in_background():
        pass
