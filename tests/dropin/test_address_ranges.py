"""Reserved ranges, registered memory and advice on pages; and the branches of a graph, which run together."""

import pytest
from support import command

from warplens.api import capture

MODES = pytest.mark.parametrize("options", [[], ["--check"]], ids=["plain", "watched"])


@pytest.fixture
def program(built):
    return built("address_ranges")


@MODES
@pytest.mark.parametrize(
    ("words", "value"),
    [("add 4", 2), ("load 2", 1), ("registered use", 63), ("branches", 5)],
)
def test_what_works_on_a_gpu_works(execute, program, options, words, value):
    done = execute(*options, program, *words.split())
    assert (done.stdout, done.returncode) == (f"status 0, value {value}\n", 0), done.stderr


@pytest.mark.parametrize(
    ("options", "words", "cause"),
    [
        ([], "load 1", "not mapped"),
        (["--check"], "load 3", "not mapped"),
        ([], "store 3", "not mapped"),
        (["--check"], "store 2", "read-only"),
        ([], "add 2", "read-only"),
        ([], "registered unregistered", "in no buffer"),
        (["--check"], "registered overrun", "which has 256 bytes"),
    ],
)
def test_what_faults_on_a_gpu_faults(execute, program, options, words, cause):
    done = execute(*options, program, *words.split())
    assert done.stdout.startswith("status 700") and cause in " ".join(done.stderr.split())


def test_a_race_in_registered_memory_is_found(execute, program):
    done = execute("--check", program, "registered", "race")
    assert "race:" in done.stderr and "registered host memory" in " ".join(done.stderr.split()) and done.returncode == 1


def test_only_accessible_pages_can_be_registered_and_copied(execute, program):
    assert execute(program, "refused").stdout == "1 1 0 1 1\n"


def test_advice_is_kept_for_each_page(execute, program):
    assert execute(program, "advice").stdout == "status 0, value 10\n"


@pytest.mark.parametrize(
    ("words", "number", "status"),
    [("registered use", 0, 0), ("load 4", 1, 0), ("load 1", 1, 1), ("load 2", 1, 0), ("store 2", 1, 1)],
)
def test_a_saved_launch_has_the_same_memory(execute, program, tmp_path, capsys, words, number, status):
    execute("--capture", tmp_path, "--launch", str(number), program, *words.split())
    [saved] = tmp_path.iterdir()
    assert command(capsys, "run", saved)[0] == status


@MODES
def test_devices_share_only_the_managed_variables_of_a_module(execute, program, options):
    done = execute(*options, "--devices", "2", program, "variables")
    assert (done.stdout, done.returncode) == ("status 0, value 1211\n", 0), done.stderr


def test_a_saved_launch_finds_a_managed_variable_that_another_device_holds(execute, program, tmp_path):
    execute("--capture", tmp_path, "--launch", "2", "--devices", "2", program, "variables")
    [path] = tmp_path.iterdir()
    saved = capture.read(str(path))
    saved.kernel(**saved.keywords)
    assert saved.keywords["args"].arrays[0][0] == 121
