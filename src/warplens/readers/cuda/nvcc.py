"""Compile with nvcc, which takes any CUDA file but needs the host's C++ compiler."""

import os
import re
import shutil
from pathlib import Path

from warplens.errors import InputError
from warplens.readers.binary import ptx
from warplens.readers.cuda.build import Job, Output
from warplens.readers.toolchain import tools

ENVIRONMENT = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH")
"""The environment variables that change what nvcc builds."""

# These options only let more code compile, and most build systems pass them.
_LENIENT = ("--expt-relaxed-constexpr", "--extended-lambda")
_INSTANCE = re.compile(r"^.*\bwarplens_instance_(\d+) = (?:generic\()?([\w$]+)\)?;$", re.MULTILINE)
_DEPENDENCY = re.compile(r"(?:\\[ #]|[^\s\\]|\\(?!\n))+")


def host_compiler(options: tuple[str, ...] = ()) -> Path | None:
    """Find the C++ compiler that nvcc will preprocess with."""
    chosen = re.search(r"(?:^| )(?:-ccbin|--compiler-bindir)[= ](\S+)", " ".join(options))
    name = chosen[1] if chosen else os.environ.get("NVCC_CCBIN") or "g++"
    found = shutil.which(os.path.join(name, "g++") if os.path.isdir(name) else name)
    return Path(found) if found else None


def compile_source(nvcc: Path, job: Job) -> Output:
    """Compile to PTX and then to a cubin, so that the PTX can be given the source's own name in between."""
    with tools.scratch_folder() as scratch:
        source, rules, text_file, cubin = (scratch / f"input.{kind}" for kind in ("cu", "d", "ptx", "cubin"))
        source.write_bytes(_with_instances(job).encode(errors="replace"))
        # nvcc runs its steps through a shell, so the user's paths and macros go to the host compiler in a file.
        response = scratch / "host.flags"
        response.write_bytes(os.fsencode("\n".join(map(_escaped, [*_host_flags(job), "-MD", "-MF", str(rules)]))))
        command = [str(nvcc), *job.flags, *_LENIENT]
        _run([*command, f"-Xcompiler=@{response}", "-ptx", str(source), "-o", str(text_file)], job, scratch)
        text = text_file.read_text(errors="replace")
        symbols = {job.build.templates[int(number)]: symbol for number, symbol in _INSTANCE.findall(text)}
        text = ptx.with_file_renamed(_without_instances(text), os.path.abspath(job.name), job.name)
        headers = [path for path in _prerequisites(os.fsdecode(rules.read_bytes())) if path != source]
        if job.for_types:
            return Output(b"", text, symbols, headers, {})
        text_file.write_text(text)
        log = _run([*command, "-cubin", str(text_file), "-o", str(cubin)], job, scratch)
        return Output(cubin.read_bytes(), text, symbols, headers, {job.name: job.text}, log)


def _host_flags(job: Job) -> list[str]:
    """Return the preprocessor's flags. `#include "x.h"` searches the source's folder first, as it would in place."""
    flags = [f"-I{folder.absolute()}" for folder in job.build.includes]
    if job.build.folder:
        flags += ["-iquote", str(job.build.folder.absolute())]
    return flags + job.build.macro_flags


def _escaped(word: str) -> str:
    return re.sub(r"""([\s\\'"])""", r"\\\1", word)


def _with_instances(job: Job) -> str:
    """Append a variable that points to each requested template kernel.

    The variable instantiates the kernel, and shows its mangled name in the PTX.
    """
    lines = [f"{job.preamble}#line 1 {ptx.quoted(job.name)}", job.text, "", '#line 1 "the name of the kernel"']
    for number, template in enumerate(job.build.templates):
        lines.append(f'extern "C" {{ __device__ void* warplens_instance_{number} = (void*)({template}); }}')
    return "\n".join(lines) + "\n"


def _without_instances(text: str) -> str:
    """Remove from the PTX the variables that `_with_instances` added, and their addresses in debug information."""
    return re.sub(r"(?m)^(\s*\.b64) warplens_instance_\d+$", r"\1 0", _INSTANCE.sub("", text))


def _prerequisites(rule: str) -> list[Path]:
    """Return the files that a make rule depends on."""
    words = _DEPENDENCY.findall(rule.partition(": ")[2])
    return [Path(re.sub(r"\\([ #])", r"\1", word).replace("$$", "$")).absolute() for word in words]


def _run(command: list[str], job: Job, scratch: Path) -> str:
    """Run a step of the build, and return its messages."""
    done = tools.run(command, scratch)
    log = (done.stdout + done.stderr).decode(errors="replace").replace(str(scratch / "input.cu"), job.name)
    log = log.replace(f"{scratch}{os.sep}", "").strip()
    if done.returncode:
        raise InputError(f"{job.name} does not compile:\n{log}{_remedy(log)}")
    return log


def _remedy(log: str) -> str:
    """Return advice if the log shows mismatched headers.

    Installing PyTorch may put older ones beside the wheel's nvcc.
    """
    if "toolkit headers are incompatible" not in log:
        return ""
    command = "pip install torch 'cuda-toolkit[cccl,crt,nvcc,nvvm]'"
    return f"\nIf nvcc is the wheel's, `{command}` gives it the release of its headers"
