"""The entry points by which JAX and PyTorch let a session notice that they will run on the CPU.

A framework without CUDA never calls the libraries. It loads this module wherever warplens is installed, so outside a
session nothing more is imported.
"""

import os
import sys


def _is_in_session() -> bool:
    return "WARPLENS_SESSION" in os.environ


def initialize() -> None:
    """JAX calls this function of each of its plugins, before it looks for devices."""
    if _is_in_session():
        from warplens.dropin import jax

        jax.replace_search()


def note_pytorch_without_cuda() -> None:
    """PyTorch calls this at the end of its import."""
    if _is_in_session() and not sys.modules["torch"].version.cuda:
        from warplens.dropin import pytorch, session

        session.blind_spot(pytorch.WITHOUT_CUDA)
