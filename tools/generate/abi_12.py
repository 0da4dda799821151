"""Write how CUDA 12's declarations differ from those of `generate abi` into `abi/declarations_12.json`.

    uv run --group cuda12 --with nvidia-cublas-cu12 --with nvidia-cufft-cu12 --with nvidia-cuda-cupti-cu12 \\
        --with nvidia-cusolver-cu12 --with nvidia-cusparse-cu12 --with nvidia-curand-cu12 \\
        python -m tools generate abi-12 FOLDER...

The folders are those with the headers of these six libraries. One definition serves a library's function in both
releases, so this stops if its parameters or its structures' sizes differ.
"""

import pathlib
import re

from tools import argument_parser
from tools.generate import abi as generator
from warplens.dropin import abi
from warplens.dropin.abi import libraries
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

OUTPUT = generator.OUTPUT.with_name("declarations_12.json")
SUFFIX = abi.SUFFIXES[12]
IN_TOOLKIT = ("cuBLAS", "cuFFT", "cuSOLVER", "cuSPARSE", "cuRAND", "CUPTI")
STAND_INS = [library for library in libraries.ALL if library.name in IN_TOOLKIT]
# With this macro the header declares each symbol that the runtime exports, and not only the newest under a plain name.
RUNTIME_HEADER = "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda_runtime_api.h>\n"
VERSION = re.compile(r"#define (CUDA_VERSION|CUPTI_API_VERSION|CU(?:BLAS|FFT|SOLVER)_VER_(?:MAJOR|MINOR|PATCH)) +(\d+)")
TYPE = re.compile(r"(?:\*|\[\d+\])*([\w.]+)")


def types_in(entry):
    """Return the names of the types in the entry of a function or a structure, without pointers and arrays."""
    return {TYPE.match(part)[1] for part in entry if isinstance(part, str)}


def is_readable_as_13(name, own):
    """Whether CUDA 13's layout describes a structure too. A union may have gained members."""
    newer = abi.STRUCTURES.get(name, [])
    return own == newer or own[:2] == newer[:2] and own[0] == "union" and set(own) <= set(newer)


def changed_structures(structures):
    """Return the names of the structures that differ, and of those that contain or point to one that does."""
    changed = {name for name, entry in structures.items() if not is_readable_as_13(name, entry)}
    while more := {name for name, entry in structures.items() if types_in(entry) & changed} - changed:
        changed |= more
    return changed


def renamed(entry, changed):
    def rename(found):
        return found[0] + SUFFIX * (found[1] in changed)

    return [TYPE.sub(rename, part, count=1) if isinstance(part, str) else part for part in entry]


def parameter_types(entry):
    return entry and [part.split()[0] for part in entry]


def runtime_tables(folders, library):
    found = generator.Declarations(folders)
    prototypes = generator.generated_code_prototypes(found) + generator.PROFILER
    found.read(f'{RUNTIME_HEADER} extern "C" {{ {prototypes} }}')
    exported = generator.exports(library)
    suffixes = dict(name.groups() for symbol in exported if (name := re.fullmatch(r"(\w+)(_pt..)", symbol)))
    exports = {symbol: suffixes.get(symbol, "") for symbol in exported if not re.search("_pt..$", symbol)}
    changed = changed_structures(found.structures)
    functions, enumerated, inputs = {}, {name: found.enumerated_fields[name] for name in changed}, {}
    for symbol in exports:
        own = found.functions.get(symbol)
        entry = own and renamed(own.declared, changed)
        if symbol not in abi.FUNCTIONS or parameter_types(entry) != parameter_types(abi.FUNCTIONS[symbol]):
            functions[symbol] = entry
            if own:
                enumerated[symbol], inputs[symbol] = own.enumerated, own.inputs
    structures = {name: renamed(found.structures[name], changed) for name in changed}
    tables = {"enumerated": enumerated, "functions": functions, "inputs": inputs, "structures": structures}
    suffixed = {
        title: {name + SUFFIX: value for name, value in table.items() if value or title == "functions"}
        for title, table in tables.items()
    }
    return {"exports": exports, **suffixed}


def removed_functions(folders):
    """Check that the stand-ins fit CUDA 12. Return the functions that its libraries have and CUDA 13's lack."""
    found = generator.Declarations(folders)
    # This one is declared under a name that no library has, and takes no handle that NVIDIA's code could follow.
    source = "#define __cufftXtSetJITCallback_12_7 cufftXtSetJITCallback_12_7\n"
    found.read(source + "".join(f"#include <{header}>\n" for library in STAND_INS for header in library.headers))
    functions = {name: own.declared for name, own in found.functions.items() if abi.library_of(name) in STAND_INS}
    for name in functions.keys() & abi.FUNCTIONS.keys():
        assert parameter_types(abi.FUNCTIONS[name]) in (None, parameter_types(functions[name])), name
        for type in types_in(functions[name]) & found.structures.keys():
            assert found.structures[type][1] == abi.STRUCTURES[type][1], type
    served = {name for name, entry in abi.FUNCTIONS.items() if entry}
    return {name: None for name in functions.keys() - served if "JITCallback" not in name}


def versions(folders):
    found = generator.Declarations(folders)
    headers = ["cuda.h", *(header for library in STAND_INS for header in library.macro_headers)]
    return {name + SUFFIX: int(value) for name, value in VERSION.findall("".join(map(found.header, headers)))}


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("folders", nargs="+", type=pathlib.Path, metavar="FOLDER")
    further = parser.parse_args().folders
    nvrtc = tools.library("nvrtc", Arch(50))
    folders = [*tools.include_folders(nvrtc), *further]
    tables = runtime_tables(folders, folders[0].with_name("lib") / abi.RUNTIMES[12])
    tables["functions"] |= removed_functions(folders)
    OUTPUT.write_text(generator.as_lines({"constants": versions(folders), **tables}))
