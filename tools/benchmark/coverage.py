"""Compare a run that counts for coverage with a plain one, both on one thread, once their code is compiled."""

import statistics
import tempfile

from tools import argument_parser
from tools.benchmark._common import best, loaded_workloads
from warplens.coverage.folder import Recorder
from warplens.launch.request import Request
from warplens.launch.run import Run


class RecorderOfAll(Recorder):
    """Counts the workloads too, which are built without line information."""

    def _key_of(self, kernel):
        return "", kernel.name


def runner(kernel, coverage):
    def run(grid, block, args, **options):
        Run(kernel.internal.launch(Request(grid, block, args, coverage=coverage, **options))).finish()

    return run


def main():
    argument_parser(__doc__).parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for case, kernel in loaded_workloads():
            runners = runner(kernel, RecorderOfAll(folder)), runner(kernel, None)
            counted, plain = zip(*([best(run, case, threads=1) for run in runners] for _ in range(3)), strict=True)
            ratios.append(min(counted) / min(plain))
            print(f"{case.kernel:12} {ratios[-1]:4.2f} times a plain run of {1000 * min(plain):.1f} ms", flush=True)
    print(f"coverage: {statistics.geometric_mean(ratios):.2f} times a plain run, {max(ratios):.2f} at worst")
