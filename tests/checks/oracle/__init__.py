"""The oracle of the race detector: a plain, slow reading of docs/memory-model.md that shares no code with the checker.

`recording` runs a launch and lists its events. `sites` reads each instruction's traits from its text. `order` keeps a
vector clock for each thread, and `races` the whole history of memory. `generator` makes random concurrent kernels, and
`comparison` runs the checker and the oracle on them: `PYTHONPATH=tests/checks python -m oracle --help`. `phases` and
`registers` have the rules that are not about bytes. `removals` takes the synchronization out of real kernels.

The oracle leaves out one rule: that of a load which is still in flight when its thread arrives at an mbarrier.
"""

from oracle.races import Pair as Pair
from oracle.races import racing_pairs as racing_pairs
