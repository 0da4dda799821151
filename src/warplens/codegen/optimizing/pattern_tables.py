"""Emit and call the two routines that walk a table of stride patterns.

`CHECK` tests that registers have their patterns, and `MATERIALIZE` fills in their lanes from their bases. A table has
an entry for each base: the register's offset, the lanes, the bits that must be zero, whether it is a predicate, and the
lanes' offsets. A predicate's mask is always stored whole, so it is only checked.
"""

from warplens.codegen.lowering.values import WARP, WHOLE_WARP, Lowering
from warplens.codegen.optimizing.speculation import StridePatterns
from warplens.native.host import Host
from warplens.native.writer import FunctionWriter, vector
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import register_offset

CHECK = "patterns.check"
MATERIALIZE = "patterns.materialize"
_HEADER_WORDS = 16


def of_vectors(patterns: StridePatterns) -> StridePatterns:
    """Leave out the patterns of predicates."""
    return {register: pattern for register, pattern in patterns.items() if register.file == "R"}


def call(out: FunctionWriter, name: str, patterns: StridePatterns, active: str) -> str:
    """Emit a table of `patterns` and a call of the routine `name`. The result is false if a check has failed."""
    table: list[int] = []
    for register, pattern in sorted((patterns if name == CHECK else of_vectors(patterns)).items()):
        length = WARP_SIZE // pattern.rows
        for start in range(0, WARP_SIZE, length):
            header = [register_offset(register), (1 << length) - 1 << start, (1 << pattern.zero_bits) - 1]
            header.append(int(register.file == "P"))
            table += [*header, *[0] * (_HEADER_WORDS - len(header)), *pattern.lane_offsets]
    if not table:
        return "true"
    return out.call("i1", name, ("ptr", WARP), ("i32", active), ("ptr", out.table(table)), ("i64", str(len(table))))


def routine(name: str, host: Host) -> FunctionWriter:
    """Emit the body of `CHECK` or `MATERIALIZE`."""
    out = FunctionWriter(name, "i1", [f"ptr {WARP}", "i32 %active", "ptr %table", "i64 %words"])
    values = Lowering(out, host, "%active", host.vector_lanes)
    out.jump("next")
    out.start("next")
    out.do("%done = phi i64 [0, %entry], [%after, %step]")
    entry = out.value("getelementptr i32, ptr %table, i64 %done")
    register = out.at(WARP, out.value(f"sext i32 {out.load('i32', entry)} to i64"))
    lanes = out.value(f"and i32 {out.load('i32', entry, 4)}, %active")
    out.require(out.value(f"icmp ne i32 {lanes}, 0"), "step")
    if name == CHECK:
        out.require(out.value(f"icmp ne i32 {out.load('i32', entry, 12)}, 0"), "vector", likely=False)
        true = out.value(f"and i32 {out.load('i32', register)}, {lanes}")
        out.require(out.value(f"icmp ne i32 {true}, 0"), "step", likely=False)
        out.require(out.value(f"icmp eq i32 {out.load('i32', entry, 8)}, 0"), "fails")
        out.branch(out.value(f"icmp eq i32 {true}, {lanes}"), "step", "fails")
        out.start("vector")
    out.require(out.value(f"icmp eq i32 {lanes}, {WHOLE_WARP}"), "some_lanes", likely=False)
    _visit(values, name, entry, register, WHOLE_WARP)
    out.start("some_lanes")
    _visit(values, name, entry, register, lanes)
    out.start("step")
    out.do(f"%after = add i64 %done, {_HEADER_WORDS + WARP_SIZE}")
    out.require(out.value("icmp eq i64 %after, %words"), "next", likely=False)
    out.do("ret i1 true")
    out.start("fails")
    out.do("ret i1 false")
    return out


def _visit(values: Lowering, name: str, entry: str, register: str, lanes: str) -> None:
    """Check or materialize some lanes of a vector register, and go on to the next entry."""
    out = values.out
    type = vector("i32", values.width)
    lane_offsets = out.at(entry, 4 * _HEADER_WORDS)
    first = "0" if lanes == WHOLE_WARP else out.widen(out.lowest_lane(lanes))
    base = out.value(f"sub i32 {out.word(register, first)}, {out.word(lane_offsets, first)}")
    splat = out.splat("i32", base, values.width)
    expected = [out.value(f"add {type} {splat}, {values.load_part(lane_offsets, 0, group)}") for group in values.groups]
    if name == CHECK:
        misaligned = out.value(f"and i32 {base}, {out.load('i32', entry, 8)}")
        out.require(out.value(f"icmp eq i32 {misaligned}, 0"), "fails")
        found = [values.load_part(register, 0, group) for group in values.groups]
        values.require_none(
            [out.value(f"xor {type} {a}, {b}") for a, b in zip(found, expected, strict=True)], lanes, "fails"
        )
    else:
        for group, part in enumerate(expected):
            if lanes == WHOLE_WARP:
                values.store_part(part, register, 0, group)
            else:
                values.blend_part(part, values.predicate(lanes, group), register, 0, group)
    out.jump("step")
