"""Files are written whole or not at all."""

import subprocess
import sys

import pytest

from warplens.files import replacing


def test_a_link_is_written_through(tmp_path):
    (target := tmp_path / "target").write_bytes(b"old")
    (link := tmp_path / "link").symlink_to(target)
    with replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"


def test_an_interruption_leaves_what_was_there(tmp_path):
    (target := tmp_path / "target").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(target) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [target] and target.read_bytes() == b"old"


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_output_that_the_shell_appends_to_a_file_keeps_its_contents(tmp_path, name):
    (log := tmp_path / "log").write_bytes(b"old ")
    script = f"import pathlib, warplens.files as f\nwith f.replacing(pathlib.Path({name!r})) as out: out.write(b'new')"
    with log.open("ab") as output:
        subprocess.run([sys.executable, "-c", script], stdout=output, check=True)
    assert log.read_bytes() == b"old new"
