"""Run the static check on the held-out part of the corpus, where every finding is false."""

import collections

from tools import argument_parser
from tools.corpus import kernels as corpus
from warplens.analysis.facts import Facts
from warplens.checks.static.checker import check


def main():
    parser = argument_parser(__doc__)
    corpus.add_options(parser)
    options = parser.parse_args()
    totals, refused = collections.defaultdict(collections.Counter), collections.Counter()
    for kernel in corpus.kernels(options, held_out=True):
        facts = Facts(kernel.code)
        findings = check(kernel, kernel.name, facts)
        refused.update(facts.refusals.values())
        counts = {"instructions": len(facts.usages), "not modelled": len(facts.refusals), "findings": len(findings)}
        totals[str(kernel.arch)].update(kernels=1, **counts)
        for finding in findings[:3]:
            print(kernel.arch, kernel.name[:60], hex(finding.address), finding.kind, finding.message, flush=True)
    for reason, count in refused.most_common(20):
        print(f"{count:8} {reason}")
    for arch, counts in sorted(totals.items()):
        print(arch, ", ".join(f"{count:,} {name}" for name, count in counts.items()))
    return any(counts["findings"] for counts in totals.values()) or not totals
