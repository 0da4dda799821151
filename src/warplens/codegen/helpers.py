"""Vector routines that are too long to repeat in every kernel. Each is compiled when some code first calls it."""

from warplens.codegen.lowering import access_routines, rounding, routines
from warplens.codegen.lowering.vectors import PREDICATES, WORDS
from warplens.codegen.optimizing import pattern_tables
from warplens.ir.routines import SYMBOL_PREFIX
from warplens.native.host import Host
from warplens.native.writer import FunctionWriter, vector
from warplens.program.arch import WARP_SIZE


def write(name: str, host: Host) -> FunctionWriter:
    """Emit the helper that a symbol names. The symbol has the helper's kind and its parameters, separated by dots."""
    if name.startswith(SYMBOL_PREFIX):
        return routines.routine(name, host)
    kind = name.partition(".")[0]
    if kind == "rounded":
        return rounding.helper(name)
    if kind == "shuffle":
        return _shuffle(host)
    if kind == "patterns":
        return pattern_tables.routine(name, host)
    return _match() if kind == "match" else access_routines.routine(name, host)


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
