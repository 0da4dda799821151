"""Control words and architectures."""

import pytest

import warplens
from warplens.program.arch import Arch
from warplens.program.instruction import ControlWord

IDLE = ControlWord(stall=0, yields=False, write_scoreboard=None, read_scoreboard=None, wait_mask=0)


@pytest.mark.parametrize(
    ("field", "position", "count"),
    [("stall", 0, 16), ("write_scoreboard", 5, 6), ("read_scoreboard", 8, 6), ("wait_mask", 11, 64)],
)
def test_every_value_of_a_control_words_field_is_read(field, position, count):
    others = 0x7F0 & ~(7 << position) if "scoreboard" in field else 0x7F0
    for value in range(count):
        assert ControlWord.decode(others | value << position) == IDLE._replace(**{field: value})


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("sm_80", "sm_86", True),
        ("sm_86", "sm_80", False),
        ("sm_86", "sm_90", False),
        ("sm_100f", "sm_103", True),
        ("sm_100a", "sm_103", False),
        ("sm_90a", "sm_90", True),
    ],
)
def test_code_runs_on_later_members_of_its_family(code, gpu, runs):
    assert Arch.parse(code).runs_on(Arch.parse(gpu)) == runs


def test_an_architecture_uses_its_own_data_or_else_its_nearest_relatives():
    available = {80, 86, 89}, {80, 86}, {75, 80}, {75, 90}
    assert [Arch(89).nearest_in(numbers) for numbers in available] == [89, 86, 80, None]


@pytest.mark.parametrize("control", ["0x000fa20000000f00", "0x000de20000000f00"])
def test_an_encoding_that_names_a_seventh_scoreboard_is_refused(control):
    with pytest.raises(warplens.InputError, match="scoreboard 6"):
        warplens.loads(f"/*0000*/ MOV R1, R2 ; /* 0x0000000200017202 */\n/* {control} */", "sm_90").values()[
            0
        ].explain()
