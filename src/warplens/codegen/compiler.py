"""Write the LLVM function of a region in any tier, and keep the analyses of the kernel that this needs."""

import functools
from collections.abc import Callable

from warplens.analysis.cfg.flow import BasicBlock, Flow
from warplens.analysis.dataflow import liveness
from warplens.codegen.baseline import BaselineEmitter
from warplens.codegen.optimizing import affine_analysis, emitter
from warplens.codegen.optimizing.affine_analysis import AffineAnalysis
from warplens.codegen.region import RegionBuilder, write_region
from warplens.codegen.variants import Specialization, Stepping, Variant
from warplens.native.host import Host
from warplens.native.writer import FunctionWriter
from warplens.runtime.state import Warp


class KernelCompiler:
    """Writes one kernel's regions. With `keeps_all`, their code stores dead registers too.

    What it writes depends only on the kernel and on the arguments of `write`, so any process can do the work.
    """

    def __init__(self, flow: Callable[[], Flow], keeps_all: bool) -> None:
        self._flow = flow
        self._keeps_all = keeps_all
        self._analyses: dict[Specialization, AffineAnalysis] = {}

    def write(self, blocks: list[BasicBlock], variant: Variant, is_whole: bool, target: Host) -> FunctionWriter:
        """Emit the LLVM function for a region, in the tier that `variant` selects."""
        blocks = self._flow().cut_at_refusals(blocks)
        if isinstance(variant, Stepping):
            region = RegionBuilder(self._flow(), dict.fromkeys(blocks, liveness.EVERYTHING), target, stepping=variant)
            return write_region(region, BaselineEmitter(region))
        live = {block: self._live.at_ends[self._flow().block_number(block.start)] for block in blocks}
        if variant is None:
            region = RegionBuilder(self._flow(), live, target)
            return write_region(region, BaselineEmitter(region))
        region = RegionBuilder(self._flow(), live, target, is_whole=is_whole)
        return write_region(region, emitter.OptimizingEmitter(region, self._analysis(variant)))

    def materialize(self, warp: Warp, variant: Specialization) -> None:
        """Make all lanes of the registers valid, in a paused warp that runs optimized code."""
        emitter.materialize(warp, self._analysis(variant))

    def _analysis(self, variant: Specialization) -> AffineAnalysis:
        if variant not in self._analyses:
            self._analyses[variant] = affine_analysis.analyse(self._flow(), variant.block, self._live.at_starts)
        return self._analyses[variant]

    @functools.cached_property
    def _live(self) -> liveness.LiveRegisters:
        everything = [liveness.EVERYTHING] * len(self._flow().blocks)
        return (
            liveness.LiveRegisters(everything, everything)
            if self._keeps_all
            else liveness.conservative_liveness(self._flow())
        )
