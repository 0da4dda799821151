"""`load`, which opens GPU code or a saved launch."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from warplens.api.module import Module, build_options, read_module
from warplens.readers.saved_launch import is_archive


def load(
    source: str | os.PathLike[str] | bytes,
    arch: str | None = None,
    *,
    includes: Sequence[str | os.PathLike[str]] = (),
    defines: Mapping[str, object] | None = None,
    templates: Sequence[str] = (),
    options: Sequence[str] = (),
    compiler: str | os.PathLike[str] = "auto",
) -> Module | Any:
    """Read GPU code from a path, or from the bytes of any supported form. A `.launch` file gives a `RecordedLaunch`.

    `arch` chooses among several architectures, or what to compile for. The rest is for CUDA C++: folders to include
    from, macros, template kernels to instantiate (such as `"sum<float>"`), further options for the compiler, and the
    compiler: `"nvcc"`, `"nvrtc"` or the path of an nvcc. By default it is nvcc wherever that can run.
    """
    if isinstance(source, str | os.PathLike) and is_archive(source):
        from warplens.api import capture, stored
        from warplens.api.recorded import RecordedLaunch

        launch = RecordedLaunch(stored.open_file(os.fspath(source)))
        capture.validate_shape(launch.internal, launch.kernel)
        return launch
    return read_module(source, arch, build_options(includes, defines, templates, options, compiler))
