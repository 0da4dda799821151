"""The deliberate faults that the tests must notice.

A mutation names a package and not a file, so that it survives a move. Keep `old` short, with few names in it, so that
it survives a renaming too. `python -m tools validate mutations --check` finds those that need repair.
"""

from typing import NamedTuple


class Mutation(NamedTuple):
    """Replace `old`, which occurs once in a package or module of warplens, with `new`.

    `tests` has pytest's arguments, relative to tests/, for the tests that are expected to fail.
    """

    package: str
    old: str
    new: str
    tests: str


MUTATIONS = [
    Mutation("cache.py", "== _seal(key, payload) else None", '!= b"" else None', "test_cache.py"),
    Mutation("program", "bits >> 11 & 63", "bits >> 11 & 31", "program"),
    Mutation("program", "and self.number <= gpu.number", "", "program"),
    Mutation("readers", '!= ("NEG" in suffixes)', "", "readers/test_forms.py"),
    Mutation("readers", 'found[4] == "Y"', "False", "readers/test_forms.py analysis"),
    Mutation("ir", "value.args[1].detail < limit.detail", "value.args[1].detail <= limit.detail", "ir"),
    Mutation("ir", "min(33 - factor.detail.bit_length(), 31)", "32 - factor.detail.bit_length()", "ir"),
    Mutation("native", "and i1 {signs_differ}, {is_inexact}", "and i1 {signs_differ}, true", "native"),
    Mutation("runtime", "popcount(taken) < popcount(others)", "taken < others", "tracing"),
    Mutation("runtime", "barrier.votes == barrier.voters", "barrier.votes > 0", "isa -k barr"),
    Mutation("runtime", "address >> WINDOW_BITS & ALL_LANES", "address >> WINDOW_BITS", "launch/test_faults.py"),
    Mutation("runtime", "offset + size > STACK_TOP", "offset > STACK_TOP", "launch/test_faults.py"),
    Mutation("runtime", "block < selection[3 + 2 * i]", "block <= selection[3 + 2 * i]", "tracing"),
    Mutation("isa", "lambda: second_carry(*addends)", "lambda: FALSE", "isa"),
    Mutation("isa", "if self._modifiers:", "if False:", "launch isa/test_definitions.py"),
    Mutation("analysis", "shared + arch.reserved_shared", "shared", "analysis"),
    Mutation("analysis", "behind[board] >= allowed", "behind[board] >= 0", "checks/test_check.py"),
    Mutation("analysis", " if is_constant(write.when, 1))", ")", "codegen"),
    Mutation("codegen", "guard and node.op.scope is not Scope.LANE", "False", "codegen/test_passes.py"),
    Mutation(
        "codegen", ' or register.file == "B" or not is_whole', ' or register.file == "B"', "codegen/test_passes.py"
    ),
    Mutation("codegen", "span.end - span.start, limit", "span.end - span.start - 4, limit", "codegen/test_passes.py"),
    Mutation("codegen", "if stage > stages.harmless:", "if False:", "codegen/test_passes.py"),
    Mutation("launch", "size + -size % 16 if", "size - 16 if", "launch"),
    Mutation("launch", " or width < 0:", ":", "launch/test_printing.py"),
    Mutation(
        "checks", "if clock < watched.known[member]:", "if clock <= watched.known[member]:", "checks/test_watched.py"
    ),
    Mutation("checks", "all(_is_at(finding", "any(_is_at(finding", "checks/test_watched.py checks/test_check.py"),
    Mutation("tracing", "max(wavefronts - 1, 0)", "wavefronts", "tracing"),
    Mutation("timing", "(position, number) not in kept", "True", "timing"),
    Mutation("views", "if finding.remedy else", "if False else", "checks/test_watched.py -k sarif"),
    Mutation(
        "encoding", "LONGEST_STALL_WITHOUT_YIELD = 11", "LONGEST_STALL_WITHOUT_YIELD = 12", "encoding/test_decoder.py"
    ),
    Mutation(
        "encoding",
        "0 <= value < self.bits.ones and not rest",
        "0 <= value <= self.bits.ones and not rest",
        "encoding/test_encoder.py",
    ),
    Mutation(
        "encoding", "for is_compiled in (True, False):", "for is_compiled in (False, True):", "encoding/test_encoder.py"
    ),
    Mutation("encoding", "if pattern.target is None:\n", "if True:\n", "encoding/test_decoder.py"),
    Mutation("assembler", "_RESERVED_REGISTERS = 2", "_RESERVED_REGISTERS = 1", "assembler"),
    Mutation("assembler", "max(numbers, default=-1) + 1", "max(numbers, default=-1)", "assembler"),
    Mutation("assembler", "len(words) - 1 in reached", "len(words) in reached", "assembler"),
    Mutation("assembler", "if board not in counted]", "]", "assembler"),
    Mutation("codegen/interpreted", "node.detail >> 32", "0", "isa/test_golden.py"),
    Mutation(
        "codegen/interpreted", "if uniform else step.lanes()", "if uniform else step.active", "isa/test_golden.py"
    ),
    Mutation("codegen/interpreted", 'step.out.load("i64", "%slots", 8)', '"0"', "codegen/test_tiers.py"),
    Mutation("dropin", "int(bits[1]) // 8 if bits else 1", "1", "dropin/test_conformance.py"),
    Mutation(
        "dropin", "last_error = 0\n    return status", "last_error = status\n    return status", "dropin/test_dropin.py"
    ),
    Mutation("dropin", "self.serial <= clock.get(", "self.serial < clock.get(", "dropin/test_between_launches.py"),
    Mutation("dropin", "left @ right, beta, c)", "left @ right, alpha, c)", "dropin/test_conformance.py"),
]
