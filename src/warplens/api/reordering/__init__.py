"""Decide, element by element, whether another order of threads could have given the GPU's values.

`orders` runs a saved launch again in several orders, and `write_log` records each run's stores and atomics. `judging`
then tries each way in which order can change a value: `sums`, `permutations`, `races` and `rounding`.
"""
