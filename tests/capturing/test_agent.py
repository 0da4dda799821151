"""The committed object code of the agent is what its source compiles to."""

import pytest

from warplens.capturing.agent import build, library
from warplens.native.processors import PROCESSORS


@pytest.mark.parametrize("processor", PROCESSORS)
def test_the_committed_object_is_up_to_date(processor):
    is_current = library.object_path(processor).read_bytes() == build.object_code(processor)
    assert is_current, "run `python -m warplens.capturing.agent.build`"
