"""The messages that a compiling process gets."""

from typing import NamedTuple

from warplens.analysis.cfg.flow import BasicBlock
from warplens.codegen.variants import Specialization
from warplens.native.host import Host

MESSAGE_BYTES = 1 << 16
FLOWS = "flows"
"""The kind of cache entry that holds a kernel's pickled instructions."""


class Job(NamedTuple):
    """A region to compile, as `KernelCompiler.write` takes it.

    `kernel` is the key of the kernel's instructions in the cache at `folder`, and `code` that of the entry which is
    reserved for the result. `source` is the digest of the source that has made these keys.
    """

    folder: str
    source: str
    kernel: str
    code: str
    keeps_all: bool
    blocks: list[BasicBlock]
    variant: Specialization | None
    is_whole: bool
    host: Host


class ModuleJob(NamedTuple):
    """A module of native functions to optimize. The other fields are those of a `Job`."""

    folder: str
    source: str
    module: str
    code: str
    host: Host
