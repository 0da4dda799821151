"""A `@native` function does what Python does, or is refused with its file and line."""

import ast
import importlib
import importlib.util
import itertools
import pkgutil
import random
import sys
import textwrap

import numpy as np
import pytest

import warplens
from warplens.native import decorators
from warplens.native.compiler import compile_function
from warplens.native.host import host
from warplens.native.linking import callable_of

HEADER = """\
from typing import Annotated
from warplens.native.intrinsics import *
from warplens.native.decorators import native
from warplens.native.records import Array, Record, Words
LIMIT = 7
class Pair(Record):
    first: int
    words: Annotated[Words, 4]
"""
EDGES = [0, 0, 1, -1, 2, 3, -8, 31, 63, 64, 65, 1 << 31, 1 << 32, (1 << 63) - 1, -(1 << 63) + 1]
NAMES = "abc"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """A module's name is its key in the cache, so each has its own."""
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    name = f"native_{tmp_path.name}"

    def module(text):
        path = tmp_path / f"{name}.py"
        path.write_text(HEADER + textwrap.dedent(text))
        spec = importlib.util.spec_from_file_location(name, path)
        loaded = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, loaded)
        spec.loader.exec_module(loaded)
        return loaded

    return module


def expression(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice([*NAMES, *NAMES, "LIMIT", f"({rng.choice(EDGES)})"])
    a, b, c = (expression(rng, depth - 1) for _ in range(3))
    first, second = rng.choices(["<", "<=", ">", ">=", "==", "!="], k=2)
    forms = [f"{a} {operator} {b}" for operator in ("+", "-", "*", "&", "|", "^", "and", "or", first)]
    forms += [f"{a} {shift} ({b} & 127)" for shift in ("<<", ">>")]
    forms += [f"{a} {division} {divisor}" for division in ("//", "%") for divisor in (8, 3, f"({b} & -4 | 2)")]
    forms += [f"-{a}", f"~{a}", f"not {a}", f"{a} if {b} else {c}", f"{a} {first} {b} {second} {c}"]
    forms += [f"min({a}, {b})", f"max({a}, {b})", f"popcount({a})", f"lowest({a})", f"{a} or {b} and {c}"]
    return f"({rng.choice(forms)})"


def statements(rng, depth, in_loop):
    for _ in range(rng.randint(1, 3)):
        x, y = rng.sample(NAMES, 2)
        value = expression(rng, 2)
        kind = rng.randrange(8 if depth else 4)
        if kind < 3:
            yield [f"{x} = {value}", f"{x} {rng.choice('+-*^')}= {value}", f"{x}, {y} = {y}, {value}"][kind]
        elif kind == 3:
            yield f"if {value}: {rng.choice(['break', 'continue']) if in_loop else f'return {x}'}"
        elif kind == 4:
            for head in (f"if {value}:", "else:"):
                yield head
                yield from indented(statements(rng, depth - 1, in_loop))
        else:
            heads = [f"for {x} in bits({value} & (1 << 63 | 0x11)):", f"for {x} in range({value} % 3 - 1, {y} & 3):"]
            counted = [f"n{depth} = 0", f"while n{depth} < 3 and {value}:", f"    n{depth} += 1"]
            yield from counted if kind == 7 else [heads[kind - 5]]
            yield from indented(statements(rng, depth - 1, True))


def indented(lines):
    return (f"    {line}" for line in lines)


class Wrapping(ast.NodeTransformer):
    """The one difference from Python: results wrap to 64 bits."""

    def wrapped(self, node):
        return ast.Call(ast.Name("wrap", ast.Load()), [self.generic_visit(node)], [])

    visit_BinOp = visit_UnaryOp = wrapped

    def visit_AugAssign(self, node):
        old = ast.Name(node.target.id, ast.Load())
        return ast.Assign([node.target], self.visit(ast.BinOp(old, node.op, node.value)))


@pytest.mark.parametrize("seed", range(6))
def test_random_functions_do_what_python_does(seed, load):
    rng = random.Random(seed)
    lines = []
    for number in range(25):
        body = [*statements(rng, 2, False), f"return a + 3 * b + 5 * c + {expression(rng, 3)}"]
        lines += ["@native", f"def f{number}(a: int, b: int, c: int) -> int:", *indented(body)]
    module = load("\n".join(lines))
    python = vars(module) | {"native": lambda f: f, "wrap": lambda n: (n + (1 << 63)) % (1 << 64) - (1 << 63)}
    exec(compile(ast.fix_missing_locations(Wrapping().visit(ast.parse("\n".join(lines)))), "wrapped", "exec"), python)
    for number, _ in itertools.product(range(25), range(40)):
        arguments = [rng.choice([*EDGES, rng.getrandbits(63), -rng.getrandbits(20)]) for _ in NAMES]
        assert callable_of(getattr(module, f"f{number}"))(*arguments) == python[f"f{number}"](*arguments)


@pytest.mark.parametrize(
    "text", ["-8 >> 1", "0 or 5", "3 and 4", "-7 // 2", "-7 % 3", "7 % -3", "5 >> 64", "3 > 2 > 1"]
)
def test_where_machines_differ_from_python(text, load):
    module = load(f"@native\ndef f() -> int:\n    return {text}")
    assert callable_of(module.f)() == module.f()


def test_records_memory_and_the_order_of_effects(load):
    module = load("""
        @native
        def step(pair: Pair) -> int:
            pair.first += 1
            return pair.first

        @native
        def f(address: int) -> int:
            pair = Pair.at(address)
            pair.words[step(pair)] -= 1
            pair.words[0] = step(pair) or step(pair)
            poke(pair.words.address + 8, 2, -2)
            return peek(pair.words.address + 8, 1) + peek(pair.words.address, 8) + pair.words[1]
        """)
    ours, pythons = np.zeros((2, 32), np.int64)
    assert callable_of(module.f)(ours.ctypes.data) == module.f(pythons.ctypes.data)
    assert ours.tolist() == pythons.tolist() and ours[0] == 2


def test_rows_work_on_each_integer(load):
    module = load("""
        @native
        def f(address: int) -> int:
            row = peek_row(address, 4) - 3 * positions()
            poke_row(address, 4, (row >> 1) + (row < 0))
            return any_in(row == -11)
        """)
    words = np.full(8, 10, np.int32)
    assert callable_of(module.f)(words.ctypes.data) == 1
    assert words.tolist() == [(n >> 1) - (n < 0) for n in range(10, -12, -3)]


@pytest.mark.parametrize(
    "line",
    [
        "return a / 2",
        "return a ** 2",
        "return 1.5",
        "return 'a'",
        "return 1 << 3 | 0xFFFFFFFFFFFFFFFF",
        "return abs(a)",
        "return min(a, a, a)",
        "return missing",
        "return a is a",
        "return [a][0]",
        "return pair.third",
        "return pair == pair",
        "return not pair",
        "return peek(a, a)",
        "return positions()",
        "return f(a)",
        "return f(a=a, pair=pair)",
        "LIMIT += 1",
        "a = pair",
        "pair.words = pair.words",
        "for i in range(0, 8, 2): pass",
        "for i in (1, 2): pass",
        "assert a",
        "del a",
        "return sometimes",
        "return looped",
    ],
)
def test_the_rest_is_refused_with_its_place(line, load):
    module = load(f"""\
        @native
        def f(a: int, pair: Pair) -> int:
            if a:
                sometimes = 1
            for looped in range(a):
                pass
            {line}
        """)
    with pytest.raises(SyntaxError, match="in a native function") as refusal:
        compile_function(module.f, host())
    assert (refusal.value.filename, refusal.value.lineno) == (module.__file__, HEADER.count("\n") + 7)


@pytest.mark.parametrize("parameters", ["a", "a: float", "a: int = 1", "*a: int"])
def test_other_parameters_are_refused(parameters, load):
    with pytest.raises(SyntaxError, match="parameter"):
        compile_function(load(f"@native\ndef f({parameters}) -> int:\n    return 0").f, host())


def test_all_of_the_packages_own_are_in_the_subset():
    for found in pkgutil.walk_packages(warplens.__path__, "warplens."):
        if found.name.split(".")[1] in ("runtime", "launch", "checks", "tracing", "timing"):
            importlib.import_module(found.name)
    own = [function for name, function in decorators.FUNCTIONS.items() if name.startswith("warplens.")]
    assert len(own) > 150 and all(compile_function(function, host()) for function in own)
