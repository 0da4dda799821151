"""The cache's entries are sealed, and it keeps to its size."""

import multiprocessing
import os
import random
import subprocess
import sys
import threading

from warplens import cache


def test_a_damaged_entry_is_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    cache.write("kind", "key", b"payload")
    assert cache.read("kind", "key") == b"payload"
    entry = tmp_path / "kind/key"
    entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert cache.read("kind", "key") is None


def test_a_slow_entry_is_made_once_unless_its_maker_is_stuck(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    has_begun, may_end = threading.Event(), threading.Event()

    def fetch(key, make):
        with cache.turn_to_make("kind", key):
            return cache.cached("kind", key, make)

    def make_slowly():
        has_begun.set()
        may_end.wait()
        return b"first"

    for key, patience, expected in (("stuck", 0, b"second"), ("slow", 60, b"first")):
        monkeypatch.setattr(cache, "_PATIENCE_SECONDS", patience)
        monkeypatch.setattr(cache.time, "sleep", lambda seconds: may_end.set())
        (maker := threading.Thread(target=fetch, args=(key, make_slowly))).start()
        has_begun.wait()
        assert fetch(key, lambda: b"second") == expected
        may_end.set()
        maker.join()
        has_begun.clear()
        may_end.clear()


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
