"""Pickle a kernel's lifted instructions. What is compared by identity is found again by name or by content."""

import importlib
import inspect
import io
import pickle
from collections.abc import Hashable
from typing import Any

from warplens.analysis.cfg.flow import Flow
from warplens.ir import ops, types
from warplens.ir.functions import NamedFunction
from warplens.ir.nodes import Node, build, leaf
from warplens.ir.ops import Op
from warplens.ir.types import Type
from warplens.program.module import Code


def _operation(op: Op, type: Type, args: tuple[Node, ...], detail: Hashable) -> Node:
    return build(op, type, *args, detail=detail)


def _reduce_node(node: Node) -> tuple[Any, ...]:
    if node.args or node.op is ops.CONSTANT:
        return _operation, (node.op, node.type, node.args, node.detail)
    return leaf, (node.op, node.type, node.detail, node.uniform)


def _op(position: int) -> Op:
    return ops.TABLE[position]


def _type(name: str) -> Type:
    found: Type = getattr(types, name)
    return found


def _function(module: str, source: str, fields: dict[str, Any]) -> NamedFunction:
    return NamedFunction(source=inspect.unwrap(getattr(importlib.import_module(module), source)), **fields)


def _reduce_function(function: NamedFunction) -> tuple[Any, ...]:
    fields = {name: getattr(function, name) for name in ("name", "parameters", "formals", "body", "result")}
    return _function, (function.source.__module__, function.source.__name__, fields)


def pickled(flow: Flow) -> bytes:
    """Pickle a flow. The result is empty if it calls a function that another process could not find."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {
        Node: _reduce_node,
        Op: lambda op: (_op, (ops.TABLE.index(op),)),
        Type: lambda type: (_type, (type.name,)),
        NamedFunction: _reduce_function,
        Code: lambda code: (Code, (code.arch, code.instructions, dict(code.functions), code.has_entry)),
    }
    try:
        pickler.dump(flow)
    except (pickle.PicklingError, AttributeError, RecursionError):
        return b""
    return file.getvalue()
