"""Keep track of the regions of one kernel that are being compiled in the background."""

import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from warplens import cache, collector, sources
from warplens.analysis.cfg.flow import BasicBlock, Flow
from warplens.codegen.background.jobs import FLOWS, Job
from warplens.codegen.variants import Specialization, Variant
from warplens.native import jit
from warplens.native.host import host

_SECONDS_BETWEEN_LOOKS = 0.02


@dataclass
class _Request:
    """The cache entry that some code is expected in, and when it is next worth looking there."""

    entry: str
    is_submitted: bool = False
    is_ready: bool = False
    next_look: float = 0


class Requests:
    """The requests for one kernel's code. The arguments are those of `HostCode`."""

    def __init__(self, flow: Callable[[], Flow], key: str, keeps_all: bool) -> None:
        self._flow = flow
        self._key = key
        self._keeps_all = keeps_all
        self._requests: dict[tuple[int, Variant, bool], _Request] = {}

    def code_key(self, blocks: list[BasicBlock], variant: Variant, is_whole: bool) -> object:
        return self._key, blocks, variant, is_whole

    def is_ready(self, blocks: list[BasicBlock]) -> bool:
        """Return whether a region's baseline code is in the cache."""
        return cache.has(jit.KIND, jit.cache_key(self.code_key(blocks, None, False)))

    def request(self, blocks: list[BasicBlock], variant: Specialization | None = None, is_whole: bool = False) -> bool:
        """Return whether a region's code is in the cache. If it is not, see that it gets compiled in the background."""
        name = blocks[0].start, variant, is_whole
        if name not in self._requests:
            self._requests[name] = _Request(jit.cache_key(self.code_key(blocks, variant, is_whole)))
        request = self._requests[name]
        if not request.is_ready and (now := time.monotonic()) >= request.next_look:
            request.next_look = now + _SECONDS_BETWEEN_LOOKS
            request.is_ready = cache.has(jit.KIND, request.entry)
            if not (request.is_ready or request.is_submitted) and cache.reserve(jit.KIND, request.entry):
                from warplens.codegen.background import client

                place = os.path.abspath(cache.folder()), sources.digest(), self._key, request.entry
                job = Job(*place, self._keeps_all, blocks, variant, is_whole, host())
                request.is_submitted = self._is_flow_cached and client.submit(job)
        return request.is_ready

    @functools.cached_property
    def _is_flow_cached(self) -> bool:
        """Put the kernel's instructions where another process can read them, and return whether they are there."""
        if not cache.has(FLOWS, self._key):
            from warplens.codegen.background import flows

            with collector.paused():
                cache.write(FLOWS, self._key, flows.pickled(self._flow()))
        return cache.has(FLOWS, self._key)
