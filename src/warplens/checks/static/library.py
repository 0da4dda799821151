"""Check many kernels without running them, in this process or on an executor."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from warplens.analysis.facts import Coverage, Facts
from warplens.checks.finding import Finding
from warplens.checks.static import checker
from warplens.program.module import KernelInfo

_KERNELS_A_TASK = 64


class CheckedKernel(NamedTuple):
    """One kernel's static findings, and how much of its code the checks covered."""

    findings: list[Finding]
    coverage: Coverage


def _check(batch: Sequence[tuple[KernelInfo, str]]) -> list[CheckedKernel]:
    analysed = ((kernel, name, Facts(kernel.read_code())) for kernel, name in batch)
    return [CheckedKernel(checker.check(kernel, name, facts), facts.coverage) for kernel, name, facts in analysed]


def check(kernels: Sequence[tuple[KernelInfo, str]], executor: Executor | None) -> Iterator[CheckedKernel]:
    """Check each (kernel, name) pair, in order.

    Each task has kernels of one cubin, so only that cubin is sent with it.
    """
    cubins = (list(group) for _, group in itertools.groupby(kernels, key=lambda item: id(item[0].data)))
    batches = [some[i : i + _KERNELS_A_TASK] for some in cubins for i in range(0, len(some), _KERNELS_A_TASK)]
    return itertools.chain.from_iterable(executor.map(_check, batches) if executor else map(_check, batches))
