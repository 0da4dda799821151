"""All the modules that define functions of the libraries."""

from warplens.dropin import abi
from warplens.dropin.cuda import (  # noqa: F401
    allocation,
    arrays,
    capturing,
    contexts,
    copies,
    devices,
    entry_points,
    errors,
    events,
    fills,
    functions,
    graphs,
    launching,
    modules,
    node_queries,
    nodes,
    pointers,
    pools,
    registration,
    sharing,
    streams,
    tensor_maps,
    textures,
    virtual,
)


def define_for(symbol: str) -> None:
    """Most programs use no stand-in, and need not wait for those to be imported."""
    if abi.library_of(symbol) == abi.LIBRARIES:
        from warplens.dropin.libraries import descriptors, fft, handles, matmul, products, solvers, vectors  # noqa: F401
