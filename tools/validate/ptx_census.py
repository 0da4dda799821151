"""Compile each statement of harness/ptx/forms.txt, and list those whose code is not modelled."""

import collections

from harness.ptx.statements import ARCHS, compiled, statements
from tools import argument_parser
from warplens.isa import Refusal, lift


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("archs", nargs="*", default=ARCHS)
    archs = parser.parse_args().archs
    texts = list(statements())
    for arch in archs:
        accepted = set()
        refused = collections.defaultdict(set)
        for text, each in compiled(arch, texts):
            accepted.add(text)
            for instruction in each.code.instructions:
                if isinstance(meaning := lift(instruction, each.arch), Refusal):
                    refused[meaning.reason].add(text)
        left = set().union(*refused.values())
        print(f"{arch}: {len(accepted) - len(left)} of {len(accepted)} statements are modelled")
        for reason, some in sorted(refused.items()):
            print(f"  {len(some):3} {reason}: {min(some)}", flush=True)
