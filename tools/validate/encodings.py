"""Test the decoder and the assembler against nvdisasm, on kernels that played no part in the tables.

A kernel passes if its instructions, labels, source lines and annotations are all as nvdisasm gives them, and if its
editable listing assembles to the same cubin. Each instruction is also encoded from its text alone.
"""

import collections
import dataclasses
import functools
import itertools
import multiprocessing
import os
import random

import warplens
from tools import argument_parser
from tools.corpus import libraries
from tools.corpus.words import is_held_out
from warplens.encoding import decoder, encoder
from warplens.encoding.patterns import SCHEDULING
from warplens.encoding.table import table_of
from warplens.readers.binary import cubin
from warplens.views import editable

KERNELS_FROM_A_CUBIN = 4
LARGEST_CUBIN = 4 << 20


encode = functools.lru_cache(1 << 18)(encoder.encode)


def read(kernel, decoder_name):
    os.environ["WARPLENS_DECODER"] = decoder_name
    return kernel.read_code()


def unprinted(code):
    """Yield the instructions with bits that their text does not show, other than a descriptor or a NaN's payload."""
    table = table_of(code.arch)
    distinct = {each.encoding & ~SCHEDULING: each for each in code.instructions if each.encoding is not None}
    for word, instruction in distinct.items():
        _, text, pattern = decoder.decode(word, instruction.address, table)
        encoded = encode(text, instruction.address if pattern.target else 0, table)
        hidden = pattern.descriptor.mask if pattern.descriptor else 0
        if "NAN" not in text and (encoded is None or encoded.word != word & ~hidden):
            yield f"`{text}`, in the bits {(encoded.word if encoded else 0) ^ word & ~hidden:#x}"


def difference(own, theirs):
    parts = zip(dataclasses.astuple(own), dataclasses.astuple(theirs), strict=True)
    return f"{own}: " + next(f"{a} is not {b}" for a, b in parts if a != b)


def examine(image, kernel):
    """Test one kernel. Return its outcome, and a remark that is None if all is well."""
    try:
        own = read(kernel, "own")
    except warplens.InputError as error:
        return "fell back", str(error)[-160:]
    theirs = read(kernel, "nvdisasm")
    os.environ["WARPLENS_DECODER"] = "own"
    if own != theirs:
        pairs = zip(own.instructions, theirs.instructions, strict=False)
        return "differed", next((difference(a, b) for a, b in pairs if a != b), "in its functions")
    try:
        if warplens.assemble("\n".join(editable.lines(kernel)), image).cubin != image:
            return "assembled otherwise", ""
    except warplens.Error as error:
        return "assembled otherwise", str(error)
    if texts := list(unprinted(own)):
        return "passed, with bits taken from the original", texts[0]
    return "passed", None


def examine_some(pick):
    stored = libraries.cubins(pick.path)[pick.arch][pick.position]
    if max(stored.full_bytes, stored.stored_bytes) > LARGEST_CUBIN:
        return []
    image = stored.read()
    kernels = [kernel for kernel in cubin.kernels(image) if is_held_out(kernel.name)]
    chosen = random.Random(pick.choice).sample(kernels, min(len(kernels), KERNELS_FROM_A_CUBIN))
    return [(pick, kernel.name, *examine(image, kernel)) for kernel in chosen]


def main():
    parser = argument_parser(__doc__)
    libraries.add_options(parser, archs="75,80,86,89,90,100,103,120", kernels=250)
    options = parser.parse_args()
    total = collections.Counter()
    with multiprocessing.Pool(options.jobs) as pool:
        for arch in map(int, options.archs.split(",")):
            outcomes = {}
            picks = libraries.picks(options.folder, arch, options.seed)
            while len(outcomes) < options.kernels:
                results = pool.map(examine_some, itertools.islice(picks, 16), chunksize=1)
                fresh = {result[1]: result for result in itertools.chain(*results) if result[1] not in outcomes}
                for pick, name, outcome, remark in list(fresh.values())[: options.kernels - len(outcomes)]:
                    outcomes[name] = outcome
                    if remark is not None:
                        print(f"sm_{arch} {pick.path.name} {pick.position} {name[:40]} {outcome}: {remark}", flush=True)
            total.update(outcomes.values())
            print(f"sm_{arch}:", dict(collections.Counter(outcomes.values())), flush=True)
    print("all:", dict(total))
    return bool(total["differed"] or total["assembled otherwise"] or total["fell back"] > total.total() / 100)
