"""The shortcuts that keep large kernels quick give the answers of the full analyses."""

import pytest
from support import GOLDEN, listing, need_compiler

import warplens
from warplens.analysis.reading.idioms import idioms


@pytest.mark.parametrize("arch", ["sm_52", "sm_90a"])
def test_the_integer_slice_has_every_idiom_and_constant(arch):
    need_compiler(arch)
    kinds, sizes = set(), [0, 0]
    for path in [GOLDEN / "cubin" / arch / f"{name}.cubin" for name in ("apps_float", "integer_64")]:
        for kernel in warplens.load(path).values():
            analysis = kernel.internal.analysis()
            answers = []
            for side, functions in enumerate((analysis.functions, analysis.sliced_functions)):
                statements = [each for function in functions for each in function.statements]
                found = [idiom[:3] for idiom in idioms(analysis.facts, functions, analysis.carry_chains)]
                answers.append((found, {each.at: each.constants for each in statements if each.constants}))
                sizes[side] += len(statements)
            assert answers[0] == answers[1], kernel.name
            kinds |= {kind for kind, _, _ in answers[0][0]}
    assert {"64-bit add", "float division", "division by a constant"} <= kinds and sizes[1] < sizes[0]


def skippable_loads(count, last):
    """Make regions that can each be skipped, and that each leave a load of R4 in flight."""
    region = """[B------:R-:W-:-:S05] @P0 BRA `(.L{0})
        [B0-----:R-:W0:-:S02] LDG.E R4, desc[UR4][R2.64]
        .L{0}:
        """
    return listing("".join(map(region.format, range(count))) + f"{last}\n[B------:R-:W-:-:S05] EXIT").internal.facts


def test_skippable_regions_keep_few_accesses_in_flight():
    releases = skippable_loads(100, "[B0-----:R-:W-:-:S05] MOV R5, R4").scoreboards.releases
    assert len(releases) == 200 and max(map(len, releases.values())) < 12


def test_a_hazard_elsewhere_does_not_keep_them_all_in_flight():
    hazard = "[B0-----:R-:W1:-:S05] LDG.E R6, [R2.64] ;\n[B------:R-:W-:-:S05] MOV R5, R6"
    scoreboards = skippable_loads(100, hazard).scoreboards
    assert len(scoreboards.hazards) == 1 and max(map(len, scoreboards.releases.values())) < 12


def test_a_hazard_is_reported_for_every_region_that_can_cause_it():
    hazards = skippable_loads(100, "[B------:R-:W-:-:S05] MOV R5, R4").scoreboards.hazards
    assert sorted(hazard.operation.instruction for hazard in hazards) == list(range(1, 200, 2))
