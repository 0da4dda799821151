"""The scoreboards that the scheduler hands out."""

from support import golden_kernel

import warplens
from harness import edit


def test_a_scoreboard_that_a_depbar_counts_has_only_the_groups_of_copies():
    """Any other operation on it would change which groups the `DEPBAR` waits for."""
    kernel = golden_kernel("async_copy_groups")
    code = warplens.load(edit.assembled(kernel, "bare"))[kernel.symbol].internal.info.code.instructions
    [counted] = {int(each.form.operands[0].text[2:]) for each in code if each.form.opcode == "DEPBAR"}
    users = [each for each in code if counted in (each.control.write_scoreboard, each.control.read_scoreboard)]
    assert {each.form.opcode for each in users} == {"LDGDEPBAR"}
