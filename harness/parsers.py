"""Each parser that we wrote, as a function of bytes, with sound inputs to start a fuzzer from.

Whatever the bytes, a parser may raise only `warplens.Error`. Nothing here compiles a source or runs a kernel.
"""

import contextlib
import io
import re
import tempfile
import zipfile

import warplens
from harness import DATA, RECORDED
from warplens.api import capture
from warplens.cli import values
from warplens.launch.request import Request
from warplens.readers import text
from warplens.readers.binary import cubin, elf, fatbin
from warplens.readers.listing import reader

FORMS = DATA / "forms"
CUBIN = (FORMS / "sm86.cubin").read_bytes()
LAUNCHES = [DATA / "version1.launch", RECORDED / "captures/variables.launch"]


def _explain(module):
    for kernel in module.values()[:2]:
        kernel.check()
        str(kernel.explain())


def listing(data):
    info = reader.read(text.plain(text.decode(data)), None)
    _explain(warplens.Module(lambda build: info, None))


def argument(data):
    given = data.decode(errors="replace")
    if not re.search(r"\d{3}|\.npy", given):  # A large buffer is sound, and only slow.
        for parse in (values.dimensions, values.choice, values.address):
            with contextlib.suppress(warplens.Error):
                parse(given)
        values.argument(given, 0)


def code(data):
    if elf.is_cubin(data):
        _explain(warplens.load(data))


def container(data):
    for each in fatbin.fatbins(data):
        for image in each.images:
            if elf.is_cubin(contents := image.read()):
                list(cubin.kernels(contents))


def _with_manifest(launch, manifest):
    with zipfile.ZipFile(launch) as old, zipfile.ZipFile(archive := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, manifest if name == "launch.json" else old.read(name))
    return archive.getvalue()


def launch(data):
    """Read a saved launch. Data that is no archive is used as a manifest, since checksums would stop most changes."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(data if data.startswith(b"PK") else _with_manifest(LAUNCHES[b'"gpu"' in data], data))
        file.flush()
        saved = capture.read(file.name)
        if not saved.refusal:
            saved.kernel.internal.launch(Request(**saved.keywords))


def assembly(data):
    warplens.assemble(data.decode(errors="replace") + "\n", CUBIN, schedule=len(data) % 2 == 1, force=True)


def seeds(name):
    """Return valid inputs for a parser."""
    texts = ("control_prefixes.cuasm", "cuda_gdb.txt", "forum_post.md", "no_addresses.txt")
    if name == "listing":
        starts = [(FORMS / file).read_bytes()[:3000] for file in (*texts, "cuobjdump.txt", "nsight_source.csv")]
        return [*starts, (FORMS / "nvdisasm.txt").read_bytes()]  # Its code comes last.
    if name == "argument":
        return [b"f32[4,2]=arange", b"u64:7", b"{rows=30,data=bf16[2]={1,2}}", b"[e4m3[4]=random,i8[8]=1]", b"7"]
    if name == "code":
        return [CUBIN]
    if name == "container":
        return [(FORMS / file).read_bytes() for file in ("compressed.o", "two_archs.fatbin")]
    if name == "launch":
        return [path.read_bytes() for path in LAUNCHES] + [zipfile.ZipFile(p).read("launch.json") for p in LAUNCHES]
    return [warplens.load(CUBIN).values()[0].explain().editable().encode()]


PARSERS = {parse.__name__: parse for parse in (listing, argument, code, container, launch, assembly)}
