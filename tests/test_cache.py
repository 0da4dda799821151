"""The cache's key follows the source, and it keeps to its size."""

import multiprocessing
import os
import random
import subprocess
import sys

import pytest

from warplens import cache


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "new/inner").mkdir(parents=True)
    (tmp_path / "new/inner/code.py").write_text("x = 1")
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "cache.py"))
    return tmp_path


def test_an_edit_in_any_folder_changes_the_key(package):
    before = cache.source_digest.__wrapped__()
    (package / "new/inner/code.py").write_text("x = 2")
    assert cache.source_digest.__wrapped__() != before


def test_a_move_changes_the_key(package):
    before = cache.source_digest.__wrapped__()
    (package / "new/inner/code.py").rename(package / "new/code.py")
    assert cache.source_digest.__wrapped__() != before


def test_a_damaged_entry_is_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    cache.write("kind", "key", b"payload")
    assert cache.read("kind", "key") == b"payload"
    entry = tmp_path / "kind/key"
    entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert cache.read("kind", "key") is None


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("*/*"))


def test_it_keeps_to_its_size_by_dropping_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    monkeypatch.setenv("WARPLENS_CACHE_MB", "1")
    (tmp_path / "kind").mkdir()
    (tmp_path / "kind/notes.txt").write_text("not the cache's")
    os.utime(tmp_path / "kind/notes.txt", (0, 0))
    keys = [cache.digest(number) for number in range(600)]
    for number, key in enumerate(keys):
        cache.write("kind", key, bytes(8000))
        os.utime(tmp_path / "kind" / key, (number, number))
        assert cache.read("kind", keys[0])
        assert size_of(tmp_path) < 1.2 * 2**20
    assert cache.read("kind", keys[-1]) and not cache.read("kind", keys[1])
    assert (tmp_path / "kind/notes.txt").exists()


def use_often(seed):
    chooser = random.Random(seed)
    for number in (chooser.randrange(300) for _ in range(1500)):
        payload = str(number).encode() * 3000
        assert cache.cached("kind", cache.digest(number), lambda payload=payload: payload) == payload


def test_processes_share_it_while_they_trim_it(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    monkeypatch.setenv("WARPLENS_CACHE_MB", "1")
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.map(use_often, range(4))
    assert size_of(tmp_path) < 1.5 * 2**20


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    script = (
        "import resource, signal; from warplens import cache; signal.signal(signal.SIGXFSZ, signal.SIG_IGN);"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100));"
        "assert cache.cached('kind', cache.digest(1), lambda: bytes(5000)) == bytes(5000)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not list(tmp_path.glob("*/*"))


def test_the_key_of_some_packages_depends_only_on_them(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "cache.py"))
    keys = []
    for name in ("readers/cuda/a.py", "codegen/a.py", "readers/cuda/b.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("pass")
        keys.append(cache.source_digest.__wrapped__("readers"))
    assert keys[0] == keys[1] != keys[2]
