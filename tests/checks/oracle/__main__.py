"""Compare the checker with the oracle on random kernels. The exit status is 1 if they disagree on any."""

import argparse
import operator
import sys
import time
from collections import Counter

from oracle import grids
from oracle.comparison import GENERATORS, compare, explain, has_same_findings_in_all_tiers
from warplens.checks.dynamic import layout


def compare_threads(seeds, generate):
    failed = [seed for seed in seeds if not grids.is_same_in_parallel(generate(seed), seed)]
    print(f"{len(seeds) - len(failed)} of {len(seeds)} kernels leave the same on several threads as on one")
    print(", ".join(f"{count} {name}" for name, count in grids.outcomes.items()))
    if failed:
        print("seeds that differ:", *failed[:50])
    return bool(failed)


def main():
    parser = argparse.ArgumentParser("python -m oracle", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first kernel's seed; the others follow it")
    parser.add_argument("--count", type=int, default=300, help="how many kernels to run")
    parser.add_argument("--show", type=int, default=1, help="how many disagreements to shrink and print")
    parser.add_argument("--compact", action="store_true", help="keep compact histories, and compare only verdicts")
    parser.add_argument("--kind", choices=GENERATORS, default="stories", help="which generator writes the kernels")
    parser.add_argument("--tiers", action="store_true", help="also require the same findings in every tier")
    parser.add_argument("--parallel", choices=grids.GENERATORS, help="compare several threads with one, on this kind")
    options = parser.parse_args()
    if options.parallel:
        return compare_threads(range(options.seed, options.seed + options.count), grids.GENERATORS[options.parallel])
    is_right = operator.attrgetter("has_same_verdict" if options.compact else "agrees")
    generate = GENERATORS[options.kind]
    if options.compact:
        layout.EXACT_BUDGET = 0
    counts, failed, start = Counter(), [], time.process_time()
    for seed in range(options.seed, options.seed + options.count):
        outcome = compare(generate(seed))
        counts["racy"] += bool(outcome.oracle)
        counts["with a missed pair"] += bool(outcome.oracle - outcome.checker)
        counts["with a false finding"] += bool(outcome.checker - outcome.oracle)
        if not is_right(outcome):
            failed.append(seed)
            if len(failed) <= options.show:
                print(explain(seed, is_right, generate), end="\n\n", flush=True)
        elif options.tiers and not has_same_findings_in_all_tiers(generate(seed)):
            failed.append(seed)
    each = 1000 * (time.process_time() - start) / max(options.count, 1)
    print(f"{options.count - len(failed)} of {options.count} kernels agree, at {each:.0f} ms of CPU each")
    print(", ".join(f"{count} {name}" for name, count in counts.items()))
    if failed:
        print("seeds that disagree:", *failed[:50])
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
