"""The cache's key follows the source."""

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
