"""Run the `cudapy` tests of an installed numba-cuda on warplens, and count the outcomes."""

import collections
import concurrent.futures
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from tools import argument_parser

# The tests ask for a fixture that their package does not ship.
FIXTURES = """
import pytest

@pytest.fixture(scope="class")
def initialize_from_pytest_config(request):
    request.cls._dump_failed_filechecks = False
"""


def outcomes(python, path, seconds):
    """Run one test module in its own process. If it crashes or runs out of time, all of its tests fail."""
    with tempfile.TemporaryDirectory() as folder:
        pytest = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "settings", "--import-mode=importlib"]
        pytest += ["-o", "consider_namespace_packages=true", "--pyargs", path]
        Path(folder, "settings.py").write_text(FIXTURES)
        command = ["timeout", str(seconds), sys.executable, "-m", "warplens", "exec", "--threads", "1", "--", *pytest]
        status = subprocess.run([*command, "--junitxml", "out.xml"], cwd=folder, capture_output=True).returncode
        if not Path(folder, "out.xml").exists() or status not in (0, 1, 2, 5):
            listed = subprocess.run([*command, "--collect-only"], cwd=folder, capture_output=True, text=True).stdout
            return [("failed", f"{path}: status {status}")] * max(listed.count("::"), 1)
        found = []
        for case in ElementTree.parse(Path(folder, "out.xml")).iter("testcase"):
            bad = next((child for child in case if child.tag in ("failure", "error")), None)
            kind = "failed" if bad is not None else "passed" if case.find("skipped") is None else "skipped"
            found.append((kind, f"{path} {case.get('name')}: {'' if bad is None else bad.get('message', '')[:200]!r}"))
        return found


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("python", help="of an environment with numba-cuda[cu13], pytest, filecheck, cffi and ml_dtypes")
    parser.add_argument("files", nargs="*", help="such as test_atomics; by default, all")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seconds", type=int, default=900, help="for each file")
    options = parser.parse_intermixed_args()
    folder = next(Path(options.python).parents[1].glob("lib/*/site-packages/numba_cuda/numba/cuda/tests/cudapy"))
    names = options.files or sorted(path.stem for path in folder.glob("test_*.py"))
    counts = collections.Counter()
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        modules = [f"numba.cuda.tests.cudapy.{name}" for name in names]
        for name, found in zip(
            names, pool.map(lambda m: outcomes(options.python, m, options.seconds), modules), strict=True
        ):
            counts.update(kind for kind, _ in found)
            print(name, dict(collections.Counter(kind for kind, _ in found)), flush=True)
            for text in dict.fromkeys(text for kind, text in found if kind == "failed"):
                print("   ", text.removeprefix("numba.cuda.tests.cudapy."), flush=True)
    print(dict(counts), f"{counts['passed'] / (counts['passed'] + counts['failed']):.1%} of those that ran pass")
