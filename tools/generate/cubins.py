"""Compile a set of cases, from SET/src into SET/cubin/<arch>/.

NVRTC 13 builds sm_75 and later; NVRTC12 (the path of libnvrtc.so.12) builds the older ones, with the
headers in INCLUDE12 (folders, separated by colons).
A first line `// flags: ...` in a source adds compiler flags. A line `// flip: KERNEL OPCODE BIT` changes that bit of
an instruction for sm_90a, to get a form that libraries have and PTX can't ask for.
"""

import ctypes
import os
import pathlib
import re
import runpy

import warplens
from harness.spec import ARCHS, load_cases, number
from harness.toolkit import TOOLKIT
from tools import argument_parser


def nvrtc(arch):
    """Return the NVRTC library for an architecture, and its include folders."""
    path = pathlib.Path(os.environ["NVRTC12"]) if number(arch) < 75 else TOOLKIT / "lib/libnvrtc.so.13"
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins), ctypes.RTLD_LOCAL)
    includes = (
        os.environ["INCLUDE12"].split(":") if number(arch) < 75 else [TOOLKIT / "include", TOOLKIT / "include/cccl"]
    )
    return ctypes.CDLL(str(path)), includes


def compile_cubin(source, arch):
    lib, includes = nvrtc(arch)
    text = source.read_text()
    flags = text.splitlines()[0].removeprefix("// flags:").split() if text.startswith("// flags:") else []
    options = [f"-arch={arch}", "-std=c++17", *(f"-I{p}" for p in includes), *flags]
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    lib.nvrtcCreateProgram(ctypes.byref(program), text.encode(), source.name.encode(), 0, None, None)
    argv = (ctypes.c_char_p * len(options))(*[o.encode() for o in options])
    if lib.nvrtcCompileProgram(program, len(options), argv):
        lib.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        log = ctypes.create_string_buffer(size.value)
        lib.nvrtcGetProgramLog(program, log)
        raise RuntimeError(log.value.decode())
    lib.nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    lib.nvrtcGetCUBIN(program, cubin)
    return flipped(cubin.raw, text) if arch == "sm_90a" else cubin.raw


def flipped(image, source):
    """Apply a source's `// flip:` lines to its cubin."""
    for name, opcode, bit in re.findall(r"^// flip: (\w+) (\w+) (\d+)", source, re.MULTILINE):
        instructions = warplens.load(image)[name].internal.info.code.instructions
        [encoding] = (each.encoding for each in instructions if each.form.opcode == opcode)
        start = image.index(b"".join(each.encoding.to_bytes(16, "little") for each in instructions))
        old, new = (word.to_bytes(16, "little") for word in (encoding, encoding ^ 1 << int(bit)))
        image = image[:start] + image[start:].replace(old, new, 1)
    return image


def compile_triton(source, arch):
    """Compile a Triton source to a cubin.

    The source defines `kernel`, its SIGNATURE and CONSTANTS, and the SHARED bytes that its case gives it. A case's
    source `name-variant.py` takes the signature and the constants from VARIANTS.
    """
    import triton
    from triton.backends.compiler import GPUTarget

    stem, _, variant = source.stem.partition("-")
    names = runpy.run_path(str(source.with_stem(stem)))
    if variant:
        names["SIGNATURE"], names["CONSTANTS"] = names["VARIANTS"][variant]
    signature = names["SIGNATURE"] | dict.fromkeys(names["CONSTANTS"], "constexpr")
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if kind[0] == "*"}
    unit = triton.compiler.ASTSource(names["kernel"], signature, names["CONSTANTS"], aligned)
    built = triton.compile(unit, GPUTarget("cuda", number(arch), 32), {"num_warps": 4})
    if built.metadata.shared > names["SHARED"]:
        raise RuntimeError(f"needs {built.metadata.shared} bytes of shared memory")
    return built.asm["cubin"]


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("set", type=pathlib.Path)
    parser.add_argument("--archs", default=",".join(ARCHS))
    parser.add_argument("--only")
    args = parser.parse_args()
    wanted = {
        (c.source, a)
        for c in load_cases(args.set)
        for a in args.archs.split(",")
        if c.min_arch <= number(a) <= c.max_arch
        if not args.only or c.source in args.only.split(",")
    }
    failed = 0
    for source, arch in sorted(wanted):
        src, out = args.set / "src" / source, (args.set / "cubin" / arch / source).with_suffix(".cubin")
        if out.exists() and src.exists() and out.stat().st_mtime > src.stat().st_mtime:
            continue
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            out.write_bytes((compile_triton if src.suffix == ".py" else compile_cubin)(src, arch))
        except RuntimeError as error:
            failed += 1
            print(f"FAILED {source} {arch}\n{str(error)[:1500]}")
    print(f"{len(wanted) - failed} built, {failed} failed")
    return failed
