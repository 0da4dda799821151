"""Run a random sample of JAX's own tests of `lax` arithmetic and reductions on warplens, and count the outcomes."""

import collections
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import argument_parser

FILES = ("lax_test.py", "lax_numpy_operators_test.py", "lax_numpy_reducers_test.py")
KEYWORDS = "not lax_test.py or testOp or Reduce or Cumulative or ArgMinMax or testDot or Accuracy"
# The tests run in a seeded random order, until enough of them have not skipped themselves.
PLUGIN = """
import json, random
import pytest

left = {count}

@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    import jax
    assert jax.default_backend() == "gpu"
    items.sort(key=lambda item: item.nodeid)
    random.Random({seed}).shuffle(items)
    print(len(items), "tests to choose from, with JAX", jax.__version__)

def pytest_runtest_logreport(report):
    global left
    if report.when == "call" or not report.passed:
        left -= not report.skipped
        with open("outcomes", "a") as file:
            print(json.dumps([report.outcome, report.nodeid, report.longreprtext[-600:]]), file=file)
    if report.when == "teardown" and left <= 0:
        pytest.exit("the sample is complete", 0)
"""


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("python", help="of an environment with jax[cuda13], warplens, pytest, absl-py and hypothesis")
    parser.add_argument("tests", type=Path, help="the folder of JAX's tests, from the same version")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--check", action="store_true", help="watch every launch too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sample.py").write_text(PLUGIN.format(count=options.count, seed=options.seed))
        Path(folder, "outcomes").touch()
        execute = [options.python, "-m", "warplens", "exec", *["--check"] * options.check, "--", options.python]
        pytest = ["-m", "pytest", "-qs", "--tb=line", "-p", "no:cacheprovider", "-p", "sample", "-k", KEYWORDS]
        files = (options.tests.absolute() / name for name in FILES)
        status = subprocess.run([*execute, *pytest, *files], cwd=folder).returncode
        outcomes = list(map(json.loads, Path(folder, "outcomes").read_text().splitlines()))
    for outcome, name, cause in outcomes:
        if outcome == "failed":
            print(name, cause, sep="\n")
    counts = collections.Counter(outcome for outcome, *_ in outcomes)
    print(dict(counts), f"{counts['passed'] / options.count:.1%} of the sample pass; the exit status was {status}")
    sys.exit(bool(status or counts["passed"] < options.count))
