"""Import the modules that define the libraries' functions."""

import importlib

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
    instances,
    ipc,
    launching,
    modules,
    node_queries,
    nodes,
    pointers,
    pools,
    registration,
    streams,
    tensor_maps,
    textures,
    virtual,
)


def define_for(symbol: str) -> None:
    """Import the stand-in that has the function. Most programs use none, and need not wait for their imports."""
    for module in abi.library_of(symbol).modules:
        importlib.import_module(f"warplens.dropin.libraries.{module}")
