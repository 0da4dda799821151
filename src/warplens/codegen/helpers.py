"""Vector routines that are too long to repeat in every kernel. Each is compiled when some code first calls it."""

from warplens.codegen.lowering import access_routines, routines
from warplens.codegen.lowering.vectors import PREDICATES, WORDS, warp_vector
from warplens.codegen.optimizing import pattern_tables
from warplens.ir.routines import SYMBOL_PREFIX
from warplens.native.host import Host
from warplens.native.writer import FunctionWriter, overload, vector
from warplens.program.arch import WARP_SIZE

_ROUNDING_CODES = {"RZ": 0, "RN": 1, "RP": 2, "RM": 3}  # The arguments of `llvm.set.rounding`.


def write(name: str, host: Host) -> FunctionWriter:
    """Emit the helper that a symbol names. The symbol has the helper's kind and its parameters, separated by dots."""
    if name.startswith(SYMBOL_PREFIX):
        return routines.routine(name, host)
    kind, *details = name.split(".")
    if kind == "rounded":
        return _rounded(name, *details)
    if kind == "shuffle":
        return _shuffle(host)
    if kind == "patterns":
        return pattern_tables.routine(name, host)
    return _match() if kind == "match" else access_routines.routine(name, host)


def _rounded(name: str, op: str, mode: str, element: str) -> FunctionWriter:
    """Emit a helper that does one floating-point operation in a directed rounding mode, then restores the default."""
    given = warp_vector(element)
    result = warp_vector("float" if op == "fptrunc" else element)
    arguments = [(given, f"%a{i}") for i in range({"fptrunc": 1, "fma": 3}.get(op, 2))]
    out = FunctionWriter(name, result, [" ".join(argument) for argument in arguments], "strictfp")
    overloads = f"{overload(result)}.{overload(given)}" if op == "fptrunc" else overload(result)
    intrinsic = f"llvm.experimental.constrained.{op}.{overloads}"
    rules = ("metadata", '!"round.dynamic"'), ("metadata", '!"fpexcept.strict"')
    out.call("void", "llvm.set.rounding", ("i32", str(_ROUNDING_CODES[mode])), attributes="strictfp")
    value = out.call(result, intrinsic, *arguments, *rules, attributes="strictfp")
    out.call("void", "llvm.set.rounding", ("i32", str(_ROUNDING_CODES["RN"])), attributes="strictfp")
    out.do(f"ret {result} {value}")
    return out


def _shuffle(host: Host) -> FunctionWriter:
    """Emit the helper that gives each lane the value of the lane that its entry of `%sources` names."""
    out = FunctionWriter("shuffle", WORDS, [f"{WORDS} %values", f"{WORDS} %sources"])
    sources = out.value(f"and {WORDS} %sources, splat (i32 31)")
    result = "poison"
    if host.permute:
        lanes, intrinsic = host.permute
        type = vector("i32", lanes)
        starts = range(0, WARP_SIZE, lanes)
        indices = [(type, out.pick("i32", WARP_SIZE, sources, range(s, s + lanes))) for s in starts]
        for start in starts:
            table = (type, out.pick("i32", WARP_SIZE, "%values", range(start, start + lanes)))
            picked = out.concatenate("i32", lanes, [out.call(type, intrinsic, table, index) for index in indices])
            here = out.value(f"icmp uge {WORDS} {sources}, splat (i32 {start})")
            result = out.value(f"select {PREDICATES} {here}, {WORDS} {picked}, {WORDS} {result}")
    else:
        for lane in range(WARP_SIZE):
            source = out.value(f"extractelement {WORDS} {sources}, i32 {lane}")
            value = out.value(f"extractelement {WORDS} %values, i32 {source}")
            result = out.value(f"insertelement {WORDS} {result}, i32 {value}, i32 {lane}")
    out.do(f"ret {WORDS} {result}")
    return out


def _match() -> FunctionWriter:
    """Emit the helper that gives each lane the mask of the lanes whose value equals its own."""
    out = FunctionWriter("match", WORDS, [f"{WORDS} %values"])
    result = "zeroinitializer"
    for lane in range(WARP_SIZE):
        same = out.value(f"icmp eq {WORDS} %values, {out.pick('i32', WARP_SIZE, '%values', [lane] * WARP_SIZE)}")
        bit = out.value(f"select {PREDICATES} {same}, {WORDS} splat (i32 {1 << lane}), {WORDS} zeroinitializer")
        result = out.value(f"or {WORDS} {result}, {bit}")
    out.do(f"ret {WORDS} {result}")
    return out
