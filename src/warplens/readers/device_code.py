"""Compile the device's part of a source that may have the host's code too."""

import re
from collections.abc import Mapping
from pathlib import Path

from warplens.errors import InputError
from warplens.readers import host_code, nvrtc
from warplens.readers.host_headers import HEADERS

_ERROR = re.compile(r"^(.*?)\((\d+)\): (?:catastrophic )?error", re.MULTILINE)
_NAME_MAP = "__nv_name_map"
_MAX_ATTEMPTS = 12


def compile_device_code(
    compiler: Path, name: str, files: Mapping[str, str], options: list[str], templates: tuple[str, ...]
) -> nvrtc.Output:
    """Leave out what is plainly the host's, then whatever else outside device code the compiler rejects."""
    guesses = [guess for guess in host_code.launched_templates(files[name]) if guess not in templates]
    files = {file: host_code.without_host_functions(text) for file, text in files.items()}
    logs: list[str] = []
    for _ in range(_MAX_ATTEMPTS):
        headers = HEADERS | {file: text for file, text in files.items() if file != name}
        output = nvrtc.compile_source(compiler, name, files[name], headers, options, [*templates, *guesses])
        if output.cubin:
            if ".entry" in output.ptx or not logs:
                return output
            break
        logs.append(output.log.strip())
        errors = _ERROR.findall(output.log)
        trimmed = {f: host_code.without_lines(t, [int(n) for at, n in errors if at == f]) for f, t in files.items()}
        usable = [guess for guess in guesses if _NAME_MAP not in output.log or guess not in output.log]
        if trimmed == files and usable == guesses:
            break
        files, guesses = trimmed, usable if trimmed == files else guesses
    raise InputError(f"{name} does not compile:\n{logs[0]}")
