"""A cache key follows the source that can affect its entry, and no other."""

import ast
import importlib.util
from pathlib import Path

import pytest

from warplens import sources

FILES = {
    "a/__init__.py": "",
    "a/top.py": "def f():\n    from warplens.b import (  # (why)\n        inner,\n    )",
    "b/__init__.py": "",
    "b/inner.py": "import warplens.c.last",
    "b/other.py": "",
    "b/tables/data.txt": "",
    "c/__init__.py": "",
    "c/last.py": "",
}


def digest_of(folder, files, *modules):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    copy = importlib.util.module_from_spec(sources.__spec__)
    sources.__spec__.loader.exec_module(copy)
    copy.__file__ = str(folder / "sources.py")
    return copy.digest(*modules)


@pytest.mark.parametrize("edited", FILES)
def test_a_key_follows_imports_packages_and_data(tmp_path, edited):
    before = digest_of(tmp_path, FILES, "warplens.a.top"), digest_of(tmp_path, FILES)
    changed = {edited: FILES[edited] + "\n"}
    assert (digest_of(tmp_path, changed, "warplens.a.top") == before[0]) == (edited == "b/other.py")
    assert digest_of(tmp_path, changed) != before[1]


def test_a_move_changes_the_key(tmp_path):
    assert digest_of(tmp_path / "one", {"a.py": ""}) != digest_of(tmp_path / "two", {"b.py": ""})


def test_every_import_that_python_parses_is_followed():
    root = Path(sources.__file__).parents[1]
    for path in root.glob("warplens/*/**/*.py"):
        found = sources.files_under(".".join(path.relative_to(root).with_suffix("").parts))
        for node in (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)):
            assert not node.level, path
            for module in (node.module, *(f"{node.module}.{each.name}" for each in node.names)):
                file = module.replace(".", "/") + ".py"
                assert file in found or not (root / file).exists(), (path, module)


def test_a_kernels_code_does_not_depend_on_the_layers_above():
    assert not any(
        path.split("/")[1] in ("checks", "dropin") for path in sources.files_under("warplens.launch.executable")
    )
