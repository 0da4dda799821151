"""The forwarding libraries are sound ELF files for each processor, whichever the tests run on."""

import io
import struct

import pytest
from elftools.elf.elffile import ELFFile

from warplens.dropin import abi
from warplens.dropin.loading import forwarder, machine_code, object_files
from warplens.dropin.loading.state import STUB_CODE_WORDS, Stub
from warplens.native.processors import AARCH64, PROCESSORS
from warplens.native.records import offset_of
from warplens.readers.binary.elf import Elf

KINDS = {"x86_64": ("EM_X86_64", 6), "aarch64": ("EM_AARCH64", 1025)}


def runtime(processor):
    return ELFFile(io.BytesIO(forwarder.library(abi.RUNTIME, processor)))


def stub_of(elf, name):
    """Return a function's address and its bytes."""
    address = elf.get_section_by_name(".dynsym").get_symbol_by_name(name)[0]["st_value"]
    text = elf.get_section_by_name(".text")
    return address, text.data()[address - text["sh_addr"] :][:64]


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_library_loads_with_pages_of_up_to_64_kib(name):
    elf = runtime(PROCESSORS[name])
    relocations = {each["r_info_type"] for each in elf.get_section_by_name(".rela.dyn").iter_relocations()}
    assert (elf["e_machine"], *relocations) == KINDS[name]
    code, data = elf.iter_segments("PT_LOAD")
    assert code["p_vaddr"] + code["p_memsz"] <= data["p_vaddr"] & -65536
    assert all((each["p_vaddr"] - each["p_offset"]) % 65536 == 0 == each["p_align"] % 65536 for each in (code, data))


@pytest.mark.parametrize("name", PROCESSORS)
def test_the_code_of_a_stub_fits_before_its_fields(name):
    [stub] = (each for each in Elf(machine_code.build(PROCESSORS[name])).symbols() if each.name == "stub")
    assert stub.size <= 8 * STUB_CODE_WORDS


def test_each_stub_for_arm_finds_its_own_address():
    elf = runtime(AARCH64)
    for name in abi.exports(abi.RUNTIME)[::37]:
        address, code = stub_of(elf, name)
        words = struct.unpack_from("<8I", code)
        assert {word & ~31 for word in words if word & 0x9F000000 == 0x90000000} == {0x90000000}  # adrp xN, .
        assert address % 4096 in [word >> 10 & 0xFFF for word in words if word >> 22 == 0x244]  # add xN, xM, #offset


def test_only_a_function_that_returns_a_structure_has_the_other_dispatcher():
    elf = runtime(AARCH64)
    offsets = object_files.link(machine_code.build(AARCH64)).offsets
    for name, dispatcher in [("cudaMalloc", "dispatcher"), ("cudaCreateChannelDesc", "structure_dispatcher")]:
        address, code = stub_of(elf, name)
        [distance] = struct.unpack_from("<q", code, offset_of(Stub, "dispatcher_distance"))
        assert address + distance == elf.get_section_by_name(".text")["sh_addr"] + offsets[dispatcher]
