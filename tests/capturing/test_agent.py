"""The committed object code of the agent is what its source compiles to."""

import pytest

from warplens.capturing.agent import build, library
from warplens.readers.binary.elf import Elf


@pytest.mark.parametrize("processor", library.PROCESSORS)
def test_the_committed_object_is_up_to_date(processor):
    is_current = library.object_path(processor).read_bytes() == build.object_code(processor)
    assert is_current, "run `python -m warplens.capturing.agent.build`"


@pytest.mark.parametrize("processor", library.PROCESSORS)
def test_the_code_needs_no_linker(processor):
    elf = Elf(library.object_path(processor).read_bytes())
    assert [section.name for section in elf.sections if section.size] == [".strtab", ".text", ".symtab"]
    assert next(symbol.value for symbol in elf.symbols() if symbol.name == library.INITIALIZE) == 0
