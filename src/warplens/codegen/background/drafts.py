"""Optimize the native modules that are running as drafts, in a background process. See `native.linking`."""

import os

from warplens import cache, sources
from warplens.codegen.background.jobs import ModuleJob
from warplens.native import jit, linking
from warplens.native.host import host

_submitted: set[str] = set()


def replace_when_ready() -> None:
    """Replace the drafts whose optimized code is in the cache, and request that of the others."""
    for module in linking.drafts():
        entry = linking.entry_of(module)
        if cache.has(jit.KIND, entry):
            linking.optimize(module)
        elif module not in _submitted and cache.reserve(jit.KIND, entry):
            from warplens.codegen.background import client

            if client.submit(ModuleJob(os.path.abspath(cache.folder()), sources.digest(), module, entry, host())):
                _submitted.add(module)


def replace_now() -> None:
    """Replace all drafts, and compile here what is not ready."""
    for module in linking.drafts():
        linking.optimize(module)
