"""Derive fixed latencies from what the compiler emits, into warplens's latencies.json.

For each kind of dependency, the compiler never leaves fewer cycles than the hardware needs, and over many kernels it
often leaves exactly that many. So the least distance seen is an upper bound on the latency, and is taken for it only if
it was seen often. Otherwise the dependency falls back on the least distance among those like it.
"""

import argparse
import collections
import json

import corpus

from warplens.analysis import pipes
from warplens.analysis.facts import Facts

ENOUGH_IN_ALL, ENOUGH_AT_LEAST = 100, 20


def survey(kernels):
    seen = collections.defaultdict(lambda: collections.defaultdict(collections.Counter))
    for kernel in kernels:
        facts = Facts(kernel.code)
        table = seen[pipes.surveyed_as(kernel.arch)]
        for distance in set(facts.stalls.distances()):
            producer, consumer = facts.units[distance.producer], facts.units[distance.consumer]
            for key in pipes.keys(producer, distance.use, consumer):
                table[key][distance.cycles] += 1
    return seen


def trusted(key, counts):
    general = pipes.ANY in key
    if "overwrite" in key and not general:  # Few overwrites are close by need, so their least distance says little.
        return False
    return counts.total() >= ENOUGH_IN_ALL and (general or counts[min(counts)] >= ENOUGH_AT_LEAST)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", help="cubins and libraries")
    parser.add_argument("--archs", type=corpus.numbers, default=[])
    parser.add_argument("--share", type=float, default=0.1, help="of each library's cubins")
    options = parser.parse_args()
    seen = survey(corpus.kernels(options.files, options.archs, options.share))
    data = json.loads(pipes.DATA.read_text()) if pipes.DATA.exists() else {}
    for arch, table in seen.items():
        least = {key: min(counts) for key, counts in sorted(table.items()) if trusted(key, counts)}
        data.setdefault(arch, {})["compiler"] = least
        print(
            arch,
            len(least),
            "latencies from",
            sum(table[key].total() for key in table if pipes.ANY not in key),
            "pairs",
        )
    pipes.DATA.write_text(json.dumps(data, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
