"""Edit control words so that one floating-point instruction issues too early, and see whether the result changes.

Each edit moves a wait or some stall cycles one instruction later, so nothing else changes. Name only sm_90a kernels
whose floating-point values never reach an address or a branch. Given cases, it writes SET/mutants.json. Given
`--record`, on the GPU, it adds to that file whether each edit changed the result.
"""

import io
import json
import pathlib
import re
import subprocess

from elftools.elf.elffile import ELFFile

from harness import gpu
from harness.hazards import patched
from harness.spec import load_cases
from tools import argument_parser

FLOAT = re.compile(r"(?:FADD|FMUL|FFMA)\S* R(\d+), (.*)")
LOAD = re.compile(r"(?:@\S+ )?LD[GS](\S*) R(\d+),")
STALL, YIELD, WRITE, WAIT = 105, 109, 110, 116


def field(word, at, width):
    return word >> at & (1 << width) - 1


def edits(path, kernel):
    """Yield every safe edit of a kernel, as a row of mutants.json."""
    section = ELFFile(io.BytesIO(path.read_bytes())).get_section_by_name(f".text.{kernel}")
    listing = subprocess.run(["cuobjdump", "-sass", "-fun", kernel, path], capture_output=True, text=True).stdout
    texts = [" ".join(t.split()) for t in re.findall(r"/\*[0-9a-f]{4}\*/(.*?);", listing)]
    words = [int.from_bytes(section.data()[16 * i : 16 * i + 16], "little") for i in range(len(texts))]
    addressing = {int(r) + half for t in texts for r in re.findall(r"\[R(\d+)", t) for half in (0, 1)}

    def edit(kind, first, low, high, consumer):
        patch = low.to_bytes(16, "little") + high.to_bytes(16, "little")
        return {
            "kind": kind,
            "address": 16 * consumer,
            "offset": section["sh_offset"] + 16 * first,
            "bytes": patch.hex(),
        }

    for i in range(1, len(texts) - 1):
        if not (this := FLOAT.match(texts[i])) or int(this[1]) in addressing:
            continue
        sources, wait = {int(r) for r in re.findall(r"\bR(\d+)", this[2])}, field(words[i], WAIT, 6)
        for j in range(i - 1, -1, -1):
            load, board = LOAD.match(texts[j]), field(words[j], WRITE, 3)
            if load and wait >> board & 1 and int(load[2]) in sources:
                yield edit("missing-wait", i, words[i] ^ wait << WAIT, words[i + 1] | wait << WAIT, i)
            if load and wait >> board & 1 or field(words[j], WAIT, 6) & wait or "BRA" in texts[j]:
                break
        before, spare = FLOAT.match(texts[i - 1]), field(words[i - 1], STALL, 4) - 1
        if before and int(before[1]) in sources and spare >= 2 and not wait and field(words[i], STALL, 4) + spare < 12:
            yield edit("short-stall", i - 1, words[i - 1] - (spare << STALL), words[i] + (spare << STALL), i)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("set", type=pathlib.Path)
    step = parser.add_mutually_exclusive_group(required=True)
    step.add_argument("--cases", nargs="+")
    step.add_argument("--record", action="store_true")
    options = parser.parse_args()
    folder = options.set
    cases, target = {c.name: c for c in load_cases(folder)}, folder / "mutants.json"
    cubins = {name: (folder / "cubin/sm_90a" / c.source).with_suffix(".cubin") for name, c in cases.items()}
    if options.record:
        gpu.connect()
        mutants = json.loads(target.read_text())
        for m in mutants:
            case, image = cases[m["case"]], cubins[m["case"]].read_bytes()
            good, bad = gpu.launch(image, case), gpu.launch(patched(image, m), case)
            m["wrong_on_h100"] = any(good[i].tobytes() != bad[i].tobytes() for i in good)
    else:
        mutants = [{"case": name, **e} for name in options.cases for e in edits(cubins[name], cases[name].kernel)]
    target.write_text("[\n" + ",\n".join(map(json.dumps, mutants)) + "\n]\n")
    print(len(mutants), "mutants")
