"""Some of the random programs of `validate random-ptx`, against a Hopper GPU's results."""

import re

import pytest

from harness.ptx import programs as ptx_programs
from harness.ptx import results

# Statements that become rare forms: a 64-bit immediate, a swizzle that negates, signs on NaNs and on matrices.
RARE = (
    r"0x[13]00000000|cvt\.ftz\.f32\.bf16|(neg|abs)\.b?f\d.*(cvt\.f64|mma|fma\.rn\.b?f16x2)|cvt\.pack|cvt\.rz\.f16\.f32"
)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_75"])
def test_they_give_the_recorded_bits(tmp_path, arch):
    programs = list(ptx_programs.programs(0, 0))
    chosen = [program for number, program in enumerate(programs) if number % 23 == 0 or re.search(RARE, program.body)]
    if arch == "sm_75":  # Its matrix products round otherwise, and the compiler's code for the others can be wrong.
        chosen = [program for program in chosen if not re.search(r"mma|satfinite|szext|fma\.rn\.f16x2", program.body)]
    results.build(tmp_path, arch, chosen)
    outcomes = [outcome for path in tmp_path.glob("*.cubin") for outcome in results.outcomes(path)]
    assert len(outcomes) > 200 and [outcome for outcome in outcomes if outcome[1] != "equal"] == []
