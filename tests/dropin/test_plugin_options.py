"""An option of the pytest plugin that asks for a result is refused if nothing would give that result."""

import argparse
from types import SimpleNamespace

import pytest

import pytest_warplens


def start(*words):
    parser = argparse.ArgumentParser()
    group = SimpleNamespace(addoption=parser.add_argument)
    pytest_warplens.pytest_addoption(SimpleNamespace(getgroup=lambda name: group))
    pytest_warplens.pytest_load_initial_conftests(SimpleNamespace(known_args_namespace=parser.parse_args(words)))


@pytest.mark.parametrize("option", ["time", "json=a", "perfetto=a", "save-failures=a", "sarif=a", "floats"])
def test_a_result_needs_the_plugin_to_be_on(option):
    with pytest.raises(pytest.UsageError, match=f"--warplens-{option.partition('=')[0]} needs --warplens"):
        start(f"--warplens-{option}")


def test_settings_may_stay_in_a_configuration_that_also_runs_on_a_gpu():
    assert start("--warplens-arch=sm_80", "--warplens-suppress=race", "--warplens-devices=2") is None
