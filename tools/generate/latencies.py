"""Derive fixed latencies from what the compiler emits, into warplens's latencies.json.

For each kind of dependency, the compiler never leaves fewer cycles than the hardware needs, and over many kernels it
often leaves exactly that many. So the least distance seen is an upper bound on the latency, and is taken for it if it
was seen often. A rarer dependency falls back on those like it, unless it was seen at a shorter distance than that.
What an earlier survey saw still counts, so a latency only ever gets shorter.

Each latency that comes out shorter than before is printed with an example. Read those: a dependency that warplens
only imagines would make the check blind to the real ones of its kind.
"""

import collections
import json
import math

from tools import argument_parser
from tools.corpus import kernels as corpus
from warplens.analysis.facts import Facts
from warplens.analysis.scheduling import latencies

ENOUGH_IN_ALL, ENOUGH_AT_LEAST = 100, 20


class Survey:
    """The distances seen on one architecture, for each (producer's unit, use, consumer's unit)."""

    def __init__(self):
        self.instructions = 0
        self.counts = collections.defaultdict(collections.Counter)
        self.examples = {}

    def add(self, kernel):
        facts, instructions = Facts(kernel.code), kernel.code.instructions
        self.instructions += len(instructions)
        for distance in set(facts.stalls.distances()):
            dependency = facts.units[distance.producer], distance.use, facts.units[distance.consumer]
            self.counts[dependency][distance.cycles] += 1
            if (dependency, distance.cycles) not in self.examples:
                pair = instructions[distance.producer].text, instructions[distance.consumer].text
                self.examples[dependency, distance.cycles] = " ... ".join(pair)

    def latencies(self, earlier):
        """Return the table of latencies: the earlier table, shortened and extended by this survey."""
        by_key = collections.defaultdict(collections.Counter)
        for dependency, counts in self.counts.items():
            for key in latencies.keys(*dependency):
                by_key[key].update(counts)
        table = dict(earlier)
        for key, counts in by_key.items():
            if key in earlier or trusted(key, counts):
                table[key] = min(*counts, earlier.get(key, math.inf))
        for dependency, counts in self.counts.items():
            if min(counts) < latencies.least_distance(table, *dependency):
                table[latencies.keys(*dependency)[0]] = min(counts)
        return table

    def shorter_than(self, table):
        """Yield a line, with an example, for each dependency that was seen at a shorter distance than a table has."""
        for dependency, counts in sorted(self.counts.items()):
            least, before = min(counts), latencies.least_distance(table, *dependency)
            if least < before:
                change = f"{before} -> {least} ({counts[least]} of {counts.total()})"
                yield f"{' > '.join(dependency)}: {change}: {self.examples[dependency, least]}"


def trusted(key, counts):
    """Return whether enough distances were seen for the least of them to be taken as the latency."""
    general = latencies.ANY in key
    if "overwrite" in key and not general:  # Few overwrites are close by need, so their least distance says little.
        return False
    return counts.total() >= ENOUGH_IN_ALL and (general or counts[min(counts)] >= ENOUGH_AT_LEAST)


def main():
    parser = argument_parser(__doc__)
    corpus.add_options(parser)
    surveys = collections.defaultdict(Survey)
    for kernel in corpus.kernels(parser.parse_args(), held_out=False):
        surveys[latencies.data_arch_of(kernel.arch)].add(kernel)
    data = json.loads(latencies.DATA.read_text())
    for arch, survey in sorted(surveys.items()):
        tables = data.setdefault(arch, {})
        earlier = tables.get("compiler", {})
        for line in survey.shorter_than(earlier):
            print(arch, line)
        tables["compiler"] = survey.latencies(earlier)
        print(f"{arch}: {len(tables['compiler'])} latencies from {survey.instructions:,} instructions")
    latencies.DATA.write_text(json.dumps(data, indent=1, sort_keys=True) + "\n")
