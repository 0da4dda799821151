"""Write what the headers of CUDA and its libraries declare into `src/warplens/dropin/abi/declarations.json`.

    uv run --with libclang --with nvidia-cublas --with nvidia-cufft --with nvidia-cuda-cupti \\
        --with nvidia-cusolver --with nvidia-cusparse --with nvidia-curand --with nvidia-nvml-dev \\
        --with nvidia-cudnn-cu13 --with nvidia-nccl-cu13 \\
        python -m tools generate abi CUDNN_INCLUDE_FOLDER NCCL_INCLUDE_FOLDER

`warplens.dropin.abi` describes the file.
"""

import argparse
import collections
import ctypes
import json
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from clang.cindex import CursorKind, Index, TypeKind
from elftools.elf.elffile import ELFFile

from warplens.dropin.abi import libraries
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

OUTPUT = Path(__file__).parents[2] / "src/warplens/dropin/abi/declarations.json"
SIGNED = {TypeKind.SCHAR, TypeKind.SHORT, TypeKind.INT, TypeKind.LONG, TypeKind.LONGLONG, TypeKind.ENUM}
UNSIGNED = {TypeKind.BOOL, TypeKind.UCHAR, TypeKind.USHORT, TypeKind.UINT, TypeKind.ULONG, TypeKind.ULONGLONG}
POINTER_TYPE = re.compile(r"PFN_(cu\w+?)_v(\d{4,5})(_pt..)?")
# The driver's header comes first, so that the runtime's `cudaError` takes the place of its namesake there.
PUBLIC = "#define NVML_NO_UNVERSIONED_FUNC_DEFS\n#include <cuda.h>\n"
PUBLIC += "".join(f"#include <{header}>\n" for library in libraries.ALL for header in library.headers)
FURTHER_STRUCTURES = {name for library in libraries.ALL for name in library.structures}
UNUSED_CONSTANT = re.compile("|".join(library.unused_constants for library in libraries.ALL))
END_MARKER = re.compile(r"(_MAX|_NUM_\w+|Max|TypeCount|_TYPE_COUNT)$")
# The types of all versions of the driver's functions are declared only with this macro.
DRIVER = """
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>
typedef CUresult (*PFN_cuProfilerStart_v4000)(void), (*PFN_cuProfilerStop_v4000)(void);
"""
# What nvcc's generated code calls is declared in headers that only nvcc can read.
GENERATED_CODE = ("crt/host_runtime.h", "crt/device_functions.h")
PROFILER = "cudaError_t cudaProfilerStart(); cudaError_t cudaProfilerStop();"


class Signature(NamedTuple):
    declared: list
    enumerated: dict
    inputs: list


class Declarations:
    def __init__(self, folders):
        self.folders = folders
        self.functions = {}
        self.structures = {}
        self.constants = {}
        self.enumerations = {}
        self.enumerated_fields = {}
        self.versions = collections.defaultdict(dict)
        self.per_thread = {}
        self.declared = {}

    def header(self, name):
        return next(folder / name for folder in self.folders if (folder / name).is_file()).read_text()

    def read(self, source):
        builtin = subprocess.run(["gcc", "-print-file-name=include"], capture_output=True, text=True).stdout.strip()
        options = ["-xc++", "-std=c++17", "-isystem", builtin, *(f"-I{folder}" for folder in self.folders)]
        unit = Index.create().parse("abi.cpp", options, [("abi.cpp", source)])
        errors = [str(note) for note in unit.diagnostics if note.severity >= note.Error]
        assert not errors, errors
        self._visit(unit.cursor)

    def _visit(self, parent):
        for cursor in parent.get_children():
            path = Path(cursor.location.file.name) if cursor.location.file else None
            if not path or path.name != "abi.cpp" and not any(map(path.is_relative_to, self.folders)):
                continue
            if cursor.kind == CursorKind.LINKAGE_SPEC:
                self._visit(cursor)
            elif cursor.kind == CursorKind.ENUM_DECL:
                self.constants |= {member.spelling: member.enum_value for member in cursor.get_children()}
            elif cursor.kind == CursorKind.FUNCTION_DECL and cursor.mangled_name == cursor.spelling:
                self._function(cursor)
            elif cursor.kind == CursorKind.TYPEDEF_DECL and (found := POINTER_TYPE.fullmatch(cursor.spelling)):
                self._driver_function(cursor, found[1], int(found[2]), found[3])
            elif cursor.kind == CursorKind.TYPEDEF_DECL and cursor.spelling in FURTHER_STRUCTURES:
                self._type(cursor.underlying_typedef_type, name=cursor.spelling)

    def _function(self, cursor):
        if cursor.is_definition():
            return
        library = libraries.library_of(cursor.spelling)
        if not re.fullmatch(library.unserved_functions, cursor.spelling):
            table = self.declared if library.soname == libraries.DRIVER else self.functions
            table[cursor.spelling] = self._signature(cursor.result_type, cursor.get_arguments())

    def _driver_function(self, cursor, name, version, suffix):
        if suffix:
            self.per_thread[name] = suffix
        parameters = (child for child in cursor.get_children() if child.kind == CursorKind.PARM_DECL)
        signature = self._signature(cursor.underlying_typedef_type.get_pointee().get_result(), parameters)
        if not suffix:
            self.versions[name][version] = signature

    def _signature(self, result, parameters):
        parameters = list(parameters)
        named = (f"{self._type(parameter.type, decays=True)} {parameter.spelling}" for parameter in parameters)
        inputs = [parameter.spelling for parameter in parameters if points_to_constant_structure(parameter.type)]
        return Signature([self._type(result), *named], self._enumerated(parameters), inputs)

    def _enumerated(self, cursors):
        """Name the enumeration of each parameter or field that has one, and note that enumeration's values."""
        found = {}
        for cursor in cursors:
            type = cursor.type.get_canonical()
            if type.kind == TypeKind.ENUM:
                name = found[cursor.spelling] = type.spelling.removeprefix("const ").removesuffix("_enum")
                members = [m for m in type.get_declaration().get_children() if m.kind == CursorKind.ENUM_CONSTANT_DECL]
                if END_MARKER.search(members[-1].spelling):
                    members.pop()
                self.enumerations[name] = sorted({member.enum_value for member in members})
        return found

    def _type(self, type, decays=False, name=None):
        type = type.get_canonical()
        if type.kind in (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY):
            return ("*" if decays else f"[{type.element_count}]") + self._type(type.element_type, name=name)
        if type.kind == TypeKind.POINTER:
            return "*" + self._type(type.get_pointee())
        if type.kind == TypeKind.RECORD:
            return self._structure(type, name)
        if type.kind in (TypeKind.VOID, TypeKind.FUNCTIONPROTO):
            return "void"
        if type.kind == TypeKind.CHAR_S:
            return "char"
        assert type.kind in (*SIGNED, *UNSIGNED, TypeKind.FLOAT, TypeKind.DOUBLE), type.spelling
        return ("i" if type.kind in SIGNED else "u" if type.kind in UNSIGNED else "f") + str(8 * type.get_size())

    def _structure(self, type, place):
        """One without a name is called after the field that has it."""
        declaration = type.get_declaration()
        name = type.spelling.removeprefix("const ").removeprefix("struct ")
        name = name if name.isidentifier() else place
        if name not in self.structures and type.get_size() > 0 and not name.startswith("_IO"):
            entry = self.structures[name] = ["union" if declaration.kind == CursorKind.UNION_DECL else "struct"]
            entry.append(type.get_size())
            self.enumerated_fields[name] = self._enumerated(type.get_fields())
            for number, field in enumerate(type.get_fields()):
                label = field.spelling if field.spelling.isidentifier() else f"_{number}"
                if not field.is_bitfield():
                    entry.append(f"{self._type(field.type, name=f'{name}.{label}')} {label}")
        return name

    def name_versions(self):
        """The first version of a driver function has the plain name, and the later ones count from `_v2`."""
        named = {}
        for name, versions in self.versions.items():
            named[name] = sorted(versions)
            for number, version in enumerate(named[name], 1):
                symbol = name if number == 1 else f"{name}_v{number}"
                self.functions[symbol] = versions[version]
                declared = self.declared.get(symbol, versions[version])
                assert len(declared.declared) == len(versions[version].declared), symbol
        unnamed = {re.sub("_pt..$", "", symbol) for symbol in self.declared} - set(self.functions)
        assert not unnamed, unnamed
        return named


def points_to_constant_structure(type):
    target = type.get_canonical().get_pointee()
    return target.kind == TypeKind.RECORD and target.is_const_qualified()


def generated_code_prototypes(declarations):
    text = "".join(map(declarations.header, GENERATED_CODE))
    found = re.findall(r"(\w+\**)\s+CUDARTAPI\s+(__cuda\w+\s*\([^;{]*\));", text)
    return "".join(f"{result} {re.sub(r' = [01]', '', rest)};" for result, rest in found)


def exports(library):
    with library.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        return sorted(s.name for s in symbols if s["st_shndx"] != "SHN_UNDEF" and s["st_info"]["type"] == "STT_FUNC")


def descriptions(runtime, constants):
    """Programs print and compare these texts, so they are part of the interface."""
    describe = ctypes.CDLL(str(runtime)).cudaGetErrorString
    describe.restype = ctypes.c_char_p
    statuses = sorted({value for name, value in constants.items() if re.match("cudaError|cudaSuccess", name)})
    return {status: describe(status).decode() for status in statuses}


def as_lines(tables):
    """An entry on each line, so that two releases can be compared."""
    parts = []
    for title, table in tables.items():
        entries = ",\n".join(f"{json.dumps(str(key))}: {json.dumps(value)}" for key, value in sorted(table.items()))
        parts.append(f'"{title}": {{\n{entries}\n}}')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, help="further folders with headers")
    nvrtc = tools.library("nvrtc", Arch(90))
    found = Declarations([*tools.include_folders(nvrtc), *parser.parse_args().folders])
    found.read(DRIVER)
    found.read(f'{PUBLIC} extern "C" {{ {generated_code_prototypes(found)} {PROFILER} }}')
    versions = found.name_versions()
    defining = "".join(found.header(header) for library in libraries.ALL for header in library.macro_headers)
    macros = re.findall(r"#define (CU\w+|NVML_\w+|cuda[A-Z]\w+) +(0x[0-9a-fA-F]+|\d+)\b", defining)
    found.constants |= {name: int(value, 0) for name, value in macros}
    renamed = re.findall(r"#define (cu\w+) +(?:__CUDA_API_PT..\()?(cu\w+)", defining)
    runtime = nvrtc.with_name("libcudart.so.13")
    for symbol in exports(runtime):
        if suffixed := re.fullmatch(r"(\w+)(_pt..)", symbol):
            found.per_thread[suffixed[1]] = suffixed[2]
            found.functions.pop(symbol, None)
        else:
            found.functions.setdefault(symbol, None)
    for library in (each for each in libraries.ALL if each.exporting_file):
        files = (folder.parent / "lib" / library.exporting_file for folder in found.folders)
        own = {symbol: found.functions.pop(symbol) for symbol in [*found.functions] if re.match(library.prefix, symbol)}
        exported = exports(next(filter(Path.is_file, files)))
        found.functions |= {symbol: own.get(symbol) for symbol in exported if re.match(library.prefix, symbol)}
    declared = {symbol: signature for symbol, signature in found.functions.items() if signature}
    enumerated = found.enumerated_fields | {symbol: signature.enumerated for symbol, signature in declared.items()}
    tables = {
        "constants": {name: value for name, value in found.constants.items() if not UNUSED_CONSTANT.match(name)},
        "current": {name: symbol for name, symbol in renamed if re.fullmatch(rf"{name}_v\d", symbol)},
        "descriptions": descriptions(runtime, found.constants),
        "enumerated": {name: parts for name, parts in enumerated.items() if parts},
        "enumerations": found.enumerations,
        "functions": {symbol: signature and signature.declared for symbol, signature in found.functions.items()},
        "inputs": {symbol: signature.inputs for symbol, signature in declared.items() if signature.inputs},
        "per_thread": found.per_thread,
        "structures": found.structures,
        "versions": versions,
    }
    OUTPUT.write_text(as_lines(tables))


if __name__ == "__main__":
    main()
