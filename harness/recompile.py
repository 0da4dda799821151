"""Test pseudocode by running it: nvcc compiles the very text, which must then give what the kernel itself does."""

import functools
import pathlib
import re
import tempfile
from dataclasses import replace

import numpy as np

import warplens
from harness import verify
from harness.toolkit import cached_output, nvcc
from harness.verify import cases
from warplens.api.loaded import LoadedKernel
from warplens.ir import ops
from warplens.ir.nodes import walk
from warplens.ir.printer import Printer, type_name
from warplens.program.types import Pointer, c_name

PRELUDE = pathlib.Path(__file__).with_name("pseudocode.cuh")
TYPES = "bool|int|unsigned|float|double|half|address|u?int(?:8|16|64)_t"
ELEMENTS = {"b8": "uint8_t", "b16": "uint16_t", "b32": "int", "b64": "int64_t", "f32": "float", "f64": "double"}
SPACES = {"global": 0, "generic": 0, "shared": 1, "local": 2}
KNOWN = {"if", "while", "min", "max", "fma", "fabs", "trunc", "floor", "ceil", "rint", "isnan", "isunordered", "sizeof"}
KNOWN |= {"islessgreater", *re.findall(r"(\w+)\(", PRELUDE.read_text()), "trap", "return"}
BY_MACRO = re.compile(
    rf"(?:{TYPES}|(?:add|multiply|fma|float)_r[zmp]|approx_(?:rcp|rsqrt|sqrt|tanh|exp2|log2|\w+_high))"
)
FIXED = {"threadIdx": "as_index(threadIdx)", "blockIdx": "as_index(blockIdx)", "blockDim": "as_index(blockDim)"}
FIXED |= {"gridDim": "as_index(gridDim)", "lane_id": "get_lane()", "cluster_rank": "0", "stack_top": "1024"}
FIXED |= {
    "undefined": "0",
    "memory_descriptor": "0ll",
    "isunordered": "unordered",
    "islessgreater": "less_or_greater",
    "trap": "__trap",
    "min": "least",
    "max": "most",
}
NOT_IN_PRELUDE = re.compile(
    r"constant\d+_|c\[0x|_window|arg\d+_0x|async_|reserved_|stack_limit|warp_id|cluster[A-Z_][^r]|grid_[iw]"
    r"|address_of|shared_bytes|multiprocessors|has_clusters|[a-z]\w*(?<!Idx)(?<!Dim)\.[a-z]|sync_threads\([^)]"
)


class NotTranslatable(Exception):
    """The pseudocode uses something that the prelude does not define."""


def named_functions(analysis):
    """Return the C type and body of each named function that a kernel uses, by the function's signature."""
    roots = [value for f in analysis.functions for each in f.statements for value in each.inputs]
    roots += [each.update.value for f in analysis.functions for each in f.statements if each.update]
    found = {}
    for call in (node for node in walk(roots) if node.op is ops.NAMED):
        function = call.detail
        if BY_MACRO.fullmatch(function.name):
            continue
        if any(node.op is ops.LOOKUP for node in walk([function.body])):
            raise NotTranslatable(function.name)
        printer = Printer()
        for position, formal in enumerate(function.formals):
            printer.name(formal, f"a{position}")
        lines = []
        for node in (node for node in walk([function.body]) if node.args):
            lines.append(f"{printer.declared(node)} v{len(lines)} = {printer(node).text};")
            printer.name(node, f"v{len(lines) - 1}")
        formals = [f"{printer.declared(formal)} {printer(formal).text}" for formal in function.formals]
        for position, formal in enumerate(function.formals):
            if function.name.endswith(("carry", "overflow")):  # These have two sizes, whatever the signs.
                lines.insert(0, f"{formals[position]} = w{position}.bits;")
                formals[position] = f"Sized<{formal.type.bits}> w{position}"
        result = printer(function.body).text
        kind = type_name(call.type, unsigned=call.type.bits < 32 and not function.result.signed)
        if call.type is not function.body.type:  # A shuffle of a float.
            formals[0] = "float value"
            lines.insert(0, "int a0 = as_int(value);")
            result = f"as_float({result})"
        body = re.sub(r"\blane\b", "get_lane()", " ".join(lines))
        found[f"{function.name}({', '.join(formals)})"] = (kind, f"{{ {body} return {result}; }}")
    return found


def as_cuda(kernel, namespace):
    """Return a kernel's pseudocode as CUDA C++, inside a namespace."""
    analysis = kernel.internal.analysis()
    text = re.sub(r"  //.*", "", kernel.explain().pseudocode())
    functions = named_functions(analysis)
    own = {function.name for function in analysis.functions} | {name.partition("(")[0] for name in functions}
    unknown = {
        name for name in re.findall(r"(\w+)\(", text) if name not in KNOWN | own and not BY_MACRO.fullmatch(name)
    }
    if found := sorted(unknown) or NOT_IN_PRELUDE.findall(text):
        raise NotTranslatable(found[0])
    parts = [function_as_cuda(part, kernel, namespace) for part in text.strip().split("\n\n")]
    declarations = [part.partition(" {")[0] + ";" for part in parts[1:]]
    helpers = [f"D {kind} {head} {body}" for head, (kind, body) in functions.items()]
    text = "\n".join([f"namespace {namespace} {{", *helpers, *declarations, *parts, "}"])
    text = re.sub(rf"\b({'|'.join(FIXED)})\b", lambda found: FIXED[found[1]], text)
    for name in {name.partition("(")[0] for name in functions}:  # CUDA has some of these names too.
        text = re.sub(rf"\b{name}\(", f"our_{name}(", text)

    def space(found):
        element = f"Several<{ELEMENTS[found[2]]}, {found[3]}>" if found[3] else ELEMENTS[found[2]]
        return f"(space<{element}, {SPACES[found[1]]}>())["

    return re.sub(r"\b(global|generic|shared|local)_([bf]\d+)(?:x(\d))?\[", space, text)


def function_as_cuda(text, kernel, namespace):
    """Translate one function. Declarations move to the top, since pseudocode uses variables outside their braces."""
    head, *lines = text.split("\n")
    declared = []

    def hoist(found):
        declared.append(f"{found[1]} {found[2]};")
        return "" if found[3] == ";" else found[2] + found[3]

    body = re.sub(rf"\b({TYPES}) (\w+(?:, \w+)*)( =|;)", hoist, "\n".join(lines))
    body = re.sub(r"\{([\w, ]+)\} = (.*);", r"unpack(\2, \1);", body)
    body = re.sub(r"(\b\w+_[bf]\d+x\d\[.*\]) = \{(.*)\};", r"store(\1, \2);", body)
    body = re.sub(r"return \{(.*)\};", r"return several(\1);", body)
    if not head.startswith("__global__"):
        return "D " + re.sub(r"^\{.*\}", "Several<int, 32>", head) + " ".join(declared) + "\n" + body
    info = kernel.internal.info
    parameters = head[head.index("(") + 1 : -3].split(", ") if info.parameters else []
    for index, parameter in enumerate(parameters):
        type = info.parameter_type(index)
        name = parameter.split()[-1]
        if isinstance(type, Pointer):
            element = c_name(type.target)
            parameters[index] = f"Pointer<{element if re.fullmatch(TYPES, element) else 'char'}> {name}"
        elif not re.fullmatch(rf"(?:{TYPES}) \w+", parameter):
            if info.parameters[index].size not in (1, 2, 4, 8):
                raise NotTranslatable("a structure")
            parameters[index] = f"uint{8 * info.parameters[index].size}_t {name}"
    return (
        f'extern "C" __global__ void {namespace}_kernel({", ".join(parameters)}) {{' + " ".join(declared) + "\n" + body
    )


def compiled(texts):
    """Compile and load some sources, without optimisation: C leaves overflow undefined, and pseudocode does not."""
    text = "\n".join([PRELUDE.read_text(), *texts])
    options = ["-arch=sm_90", "-std=c++17", "-w", "-fmad=false", "-Xcicc", "-O0", "-cubin"]

    def build():
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "all.cu").write_text(text)
            nvcc(*options, "all.cu", cwd=folder)
            return pathlib.Path(folder, "all.cubin").read_bytes()

    return warplens.load(cached_output([text, options], build))


def unflushed(kernel):
    """Return the kernel without its `.FTZ` modifiers, since pseudocode does not show the flushing of subnormals."""
    info = kernel.internal.info
    instructions = [
        replace(each, form=each.form._replace(modifiers=tuple(m for m in each.form.modifiers if m != "FTZ")))
        for each in info.code.instructions
    ]
    code = replace(info.code, instructions=tuple(instructions))
    return warplens.Kernel(LoadedKernel(replace(info, read_code=lambda: code), kernel.internal._module))


def same(got, wanted):
    """Compare two buffers bit for bit, except that any NaN equals another in a buffer of floats.

    Pseudocode does not say which NaN a result is. Most cases keep floats as integers, and then even NaNs must agree.
    """
    is_nan = np.isnan(got) & np.isnan(wanted) if got.dtype.kind == "f" else False
    return ((np.asarray(got).view(f"u{got.itemsize}") == np.asarray(wanted).view(f"u{got.itemsize}")) | is_nan).all()


def outcomes(folder, arch, names):
    """Return, for each named case, `same`, `different`, or why its pseudocode could not be compiled or run."""
    texts = {}
    found = {}
    kernels = {}
    for name in names:
        row = cases(folder)[name][0]
        if arch == "source":
            kernels[name] = warplens.load(folder / "src" / row["source"])[row["kernel"]]
        else:
            kernels[name] = verify.load_kernel(folder, row, arch)
        kernels[name] = unflushed(kernels[name])
        try:
            texts[row["kernel"]] = texts.get(row["kernel"]) or as_cuda(kernels[name], f"of_{row['kernel']}")
        except NotTranslatable as reason:
            found[name] = f"not translatable: {reason}"
    module = compiled(texts.values()) if texts else None
    for name in (name for name in names if name not in found):
        row, before, _ = cases(folder)[name]
        _, after = verify.launch(kernels[name], row, before)
        row = row | {"shared": kernels[name].shared_bytes + row["shared"] + 2048}
        try:
            run = functools.partial(module[f"of_{row['kernel']}_kernel"], max_instructions=10**9, stack_size=1 << 16)
            _, args = verify.launch(run, row, before)
        except warplens.Error as error:
            found[name] = f"failed: {error}"
            continue
        found[name] = "same" if all(map(same, args, after)) else "different"
    return found
