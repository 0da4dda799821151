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
    Mutation("readers", '!= ("NEG" in suffixes)', "", "readers/test_forms.py::test_a_sign_may_be_a_suffix"),
    Mutation("readers", 'found[4] == "Y"', "False", "readers/test_forms.py -k editable"),
    Mutation("ir", "value.args[1].detail < limit.detail", "value.args[1].detail <= limit.detail", "ir/test_rules.py"),
    Mutation("ir", "min(33 - factor.detail.bit_length(), 31)", "32 - factor.detail.bit_length()", "ir/test_rules.py"),
    Mutation("native", "and i1 {signs_differ}, {is_inexact}", "and i1 {signs_differ}, true", "native"),
    Mutation("runtime", "popcount(taken) < popcount(others)", "taken < others", "tracing/test_trace.py"),
    Mutation("runtime", "barrier.votes == barrier.voters", "barrier.votes > 0", "isa/test_golden.py -k barrier_votes"),
    Mutation(
        "runtime",
        "address >> WINDOW_BITS & ALL_LANES",
        "address >> WINDOW_BITS",
        "launch/test_faults.py::test_an_address_with_its_top_bit_set_is_in_no_buffer",
    ),
    Mutation(
        "runtime",
        "offset + size > STACK_TOP",
        "offset > STACK_TOP",
        "launch/test_faults.py::test_the_stack_ends_at_its_top",
    ),
    Mutation("runtime", "block < selection[3 + 2 * i]", "block <= selection[3 + 2 * i]", "tracing/test_trace.py"),
    Mutation("isa", "lambda: second_carry(*addends)", "lambda: FALSE", "isa/test_golden.py -k edge_wide_integers"),
    Mutation("isa", "if self._modifiers:", "if False:", "launch/test_faults.py::test_refusals"),
    Mutation(
        "analysis",
        "shared + arch.reserved_shared",
        "shared",
        "analysis/test_ranges.py::test_occupancy_agrees_with_nvidias_calculator",
    ),
    Mutation(
        "analysis",
        "behind[board] >= allowed",
        "behind[board] >= 0",
        "checks/test_check.py::test_a_depbar_that_allows_too_many",
    ),
    Mutation(
        "analysis", " if is_constant(write.when, 1))", ")", "codegen/test_passes.py codegen/test_optimisations.py"
    ),
    Mutation("codegen", "guard and node.op.scope is not LaneScope.LANE", "False", "codegen/test_passes.py"),
    Mutation(
        "codegen", ' or register.file == "B" or not is_whole', ' or register.file == "B"', "codegen/test_passes.py"
    ),
    Mutation(
        "codegen",
        "return access_group.length\n",
        "return access_group.length - 4\n",
        "codegen/test_passes.py::test_an_access_group_is_checked_to_its_last_byte",
    ),
    Mutation("codegen", "if highest - lowest >= self.length:", "if False:", "codegen/test_passes.py -k displacement"),
    Mutation(
        "codegen", "sources.exact if bit & at_end else", "0 if bit & at_end else", "codegen/test_passes.py -k nan"
    ),
    Mutation("codegen", " if lowest is not highest]", " if False]", "codegen/test_lockstep.py -k wraps"),
    Mutation("runtime", "(warps - 1) * instructions", "warps * instructions", "codegen/test_lockstep.py"),
    Mutation("codegen", "if new.get(register) is node}", "if register in new}", "codegen/test_thread_constants.py"),
    Mutation("codegen", "{offset}, {last}", "0, {last}", "codegen/test_indexed_loads.py"),
    Mutation("codegen", "if stage > stages.harmless:", "if False:", "codegen/test_passes.py"),
    Mutation("launch", "size + -size % 16 if", "size - 16 if", "launch/test_arguments.py -k debug_information"),
    Mutation("launch", " or width < 0:", ":", "launch/test_printing.py"),
    Mutation("checks", "return clock < clocks[earlier", "return clock <= clocks[earlier", "checks/test_races.py"),
    Mutation(
        "checks", "_COVERED_WIDELY if wide else _COVERED", "_COVERED_WIDELY", "checks/test_oracle.py -k test_pairs"
    ),
    Mutation("checks", "(LOADS, COVERED_STORES,", "(LOADS, LOADS,", "checks/test_oracle.py -k test_pairs"),
    Mutation(
        "checks", "all(_is_at(finding", "any(_is_at(finding", "checks/test_watched.py::test_jobs_sarif_and_suppression"
    ),
    Mutation(
        "tracing", "max(wavefronts - 1, 0)", "wavefronts", "tracing/test_trace.py::test_bank_conflicts_and_sectors"
    ),
    Mutation("timing", "(position, number) not in kept", "True", "timing/test_timing.py -k one_bank"),
    Mutation("views", "if finding.remedy else f", "if False else f", "checks/test_watched.py -k sarif"),
    Mutation(
        "encoding",
        "LONGEST_STALL_WITHOUT_YIELD = 11",
        "LONGEST_STALL_WITHOUT_YIELD = 12",
        "encoding/test_decoder.py::test_any_word_is_decoded_as_nvdisasm_does_or_not_at_all",
    ),
    Mutation(
        "encoding",
        "0 <= value < self.bits.ones and not rest",
        "0 <= value <= self.bits.ones and not rest",
        "encoding/test_encoder.py",
    ),
    Mutation(
        "encoding",
        "key=lambda each: each.word.bit_count()",
        "key=lambda each: -each.word.bit_count()",
        "encoding/test_encoder.py",
    ),
    Mutation(
        "encoding",
        "if decoded.pattern.target is None:\n",
        "if True:\n",
        "encoding/test_decoder.py::test_a_cubin_reads_the_same_either_way",
    ),
    Mutation(
        "assembler",
        "_RESERVED_REGISTERS = 2",
        "_RESERVED_REGISTERS = 1",
        "assembler/test_assemble.py::test_resource_counts_follow_the_edits",
    ),
    Mutation(
        "assembler",
        "max(numbers, default=-1) + 1",
        "max(numbers, default=-1)",
        "assembler/test_assemble.py::test_resource_counts_follow_the_edits",
    ),
    Mutation(
        "assembler",
        "BIT[register] and is_kernel",
        "BIT[register] and not is_kernel",
        "assembler/test_assemble.py -k descriptor",
    ),
    Mutation("assembler", "if board not in counted]", "]", "assembler/test_scoreboards.py"),
    Mutation(
        "codegen/interpreter", "node.detail >> 32", "0", "isa/test_golden.py::test_gives_the_recorded_bits -k f64_"
    ),
    Mutation(
        "codegen/interpreter",
        "{value}')}, {lanes}",
        "{value}')}, -1",
        "codegen/test_interpreter.py",
    ),
    Mutation("codegen/interpreter", " and last_reads.get(old, 0) <= made[value]", "", "codegen/test_interpreter.py"),
    Mutation("codegen/interpreter", "late.intersection(", "set().intersection(", "codegen/test_interpreter.py"),
    Mutation(
        "codegen/interpreter", 'builder.out.load("i64", _FRAME, POSITION_OFFSET)', '"0"', "codegen/test_clock_reads.py"
    ),
    Mutation("checks", "(differing | yes.shadow | no.shadow)", "differing", "checks/test_shadows.py -k lop3"),
    Mutation(
        "checks", "(offset >= size) | (offset + extra >= size)", "offset > size", "checks/test_variable_bounds.py"
    ),
    Mutation("launch", "for delay in delays:", "for delay in ():", "launch/test_waiting.py -k very_long_delay"),
    Mutation("dropin", "int(bits[1]) // 8 if bits else 1", "1", "dropin/test_fills.py"),
    Mutation(
        "dropin",
        "last_error = 0\n    return status",
        "last_error = status\n    return status",
        "dropin/test_dropin.py::test_symbols_streams_events_and_errors",
    ),
    Mutation(
        "dropin",
        "self.serial <= clock.get(",
        "self.serial < clock.get(",
        "dropin/test_between_launches.py -k twin_is_clean",
    ),
    Mutation("dropin", "self._waits_first and not from_start", "False", "dropin/test_ordering.py -k no_correct_form"),
    Mutation(
        "dropin", "stream.synchronize(learned=earlier)", "stream.synchronize()", "dropin/test_ordering.py -k each"
    ),
    Mutation(
        "dropin",
        "total + widened(beta)",
        "total - widened(beta)",
        "dropin/test_libraries.py::test_results_are_close_to_a_gpus",
    ),
    Mutation("analysis", "is_negated != was_negated", "False", "codegen/test_probes.py -k random"),
    Mutation("launch", "counters += own", "pass", "codegen/test_probes.py -k tentative"),
    Mutation("coverage", "if site.is_anchored] or sites", "]", "dropin/test_coverage.py -k sides"),
]
