"""Break one thing at a time in a copy of the source, and report each break that no test notices.

mutations.py [WORD...] runs those whose file has one of the words in its path, or all. Each takes up to a few minutes.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import ROOT
from tools import argument_parser


class Mutation(NamedTuple):
    """`tests` are those to run, under tests/."""

    file: str
    old: str
    new: str
    tests: str


MUTATIONS = [
    Mutation("cache.py", "== _seal(key, payload) else None", '!= b"" else None', "test_cache.py"),
    Mutation("program/instruction.py", "bits >> 11 & 63", "bits >> 11 & 31", "program"),
    Mutation("program/arch.py", "and self.number <= gpu.number", "", "program"),
    Mutation("readers/listing/syntax.py", '!= ("NEG" in suffixes)', "", "readers/test_forms.py"),
    Mutation("readers/listing/control_codes.py", 'found[4] == "Y"', "False", "readers/test_forms.py analysis"),
    Mutation("ir/rules.py", "value.args[1].detail < limit.detail", "value.args[1].detail <= limit.detail", "ir"),
    Mutation("ir/rules.py", "min(33 - factor.detail.bit_length(), 31)", "32 - factor.detail.bit_length()", "ir"),
    Mutation(
        "native/intrinsic_code.py", "and i1 {signs_differ}, {is_inexact}", "and i1 {signs_differ}, true", "native"
    ),
    Mutation("runtime/control/services.py", "popcount(taken) < popcount(others)", "taken < others", "tracing"),
    Mutation(
        "runtime/control/named_barriers.py", "barrier.votes == barrier.voters", "barrier.votes > 0", "isa -k barr"
    ),
    Mutation(
        "runtime/units/access.py",
        "address >> WINDOW_BITS & ALL_LANES",
        "address >> WINDOW_BITS",
        "launch/test_faults.py",
    ),
    Mutation("runtime/units/access.py", "offset + size > STACK_TOP", "offset > STACK_TOP", "launch/test_faults.py"),
    Mutation("runtime/events.py", "block < selection[3 + 2 * i]", "block <= selection[3 + 2 * i]", "tracing"),
    Mutation("isa/carries.py", "lambda: second_carry(*addends)", "lambda: FALSE", "isa"),
    Mutation("isa/operation.py", "if self._modifiers:", "if False:", "launch isa/test_definitions.py"),
    Mutation("analysis/occupancy.py", "shared + arch.reserved_shared", "shared", "analysis"),
    Mutation(
        "analysis/scheduling/scoreboards.py", "behind[board] >= allowed", "behind[board] >= 0", "checks/test_check.py"
    ),
    Mutation("analysis/dataflow/liveness.py", " if is_constant(write.when, 1))", ")", "codegen"),
    Mutation(
        "codegen/blocks/fusion.py", "guard and node.op.scope is not Scope.LANE", "False", "codegen/test_passes.py"
    ),
    Mutation(
        "codegen/blocks/passes.py",
        ' or register.file == "B" or not is_whole',
        ' or register.file == "B"',
        "codegen/test_passes.py",
    ),
    Mutation(
        "codegen/tuned/spans.py",
        "span.end - span.start, limit",
        "span.end - span.start - 4, limit",
        "codegen/test_passes.py",
    ),
    Mutation("codegen/tuned/speculation.py", "if stage > stages.harmless:", "if False:", "codegen/test_passes.py"),
    Mutation("launch/launch.py", "size + -size % 16 if", "size - 16 if", "launch"),
    Mutation("launch/printing.py", " or width < 0:", ":", "launch/test_printing.py"),
    Mutation(
        "checks/dynamic/order.py",
        "if clock < watched.known[member]:",
        "if clock <= watched.known[member]:",
        "checks/test_watched.py",
    ),
    Mutation(
        "checks/suppression.py",
        "all(_is_at(finding",
        "any(_is_at(finding",
        "checks/test_watched.py checks/test_check.py",
    ),
    Mutation("tracing/counting.py", "max(wavefronts - 1, 0)", "wavefronts", "tracing"),
    Mutation("timing/steps.py", "(position, number) not in kept", "True", "timing"),
    Mutation("views/sarif.py", "if finding.remedy else", "if False else", "checks/test_watched.py -k sarif"),
]


def is_noticed(mutation, scratch):
    source = scratch / "src"
    shutil.copytree(ROOT / "src", source, dirs_exist_ok=True)
    path = source / "warplens" / mutation.file
    text = path.read_text()
    if mutation.old not in text:
        sys.exit(f"{mutation.file} no longer has {mutation.old!r}")
    path.write_text(text.replace(mutation.old, mutation.new, 1))
    environment = {"WARPLENS_CACHE": str(scratch / "cache"), **os.environ, "PYTHONPATH": str(source)}
    command = [sys.executable, "-m", "pytest", "-xq", "-n", "auto", "--timeout", "90", *mutation.tests.split()]
    done = subprocess.run(command, cwd=ROOT / "tests", env=environment, capture_output=True, text=True)
    failures = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    if done.returncode and not failures:
        sys.exit(done.stdout + done.stderr)
    print(f"{mutation.file}: {mutation.old}\n    {failures[0][:150] if failures else 'NOT NOTICED'}", flush=True)
    return bool(failures)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words
    chosen = [mutation for mutation in MUTATIONS if not words or any(word in mutation.file for word in words)]
    with tempfile.TemporaryDirectory() as scratch:
        noticed = sum(is_noticed(mutation, Path(scratch)) for mutation in chosen)
    print(f"{noticed} of {len(chosen)} noticed")
    return noticed < len(chosen)
