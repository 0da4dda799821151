"""The solver and the reachability search, tested against the transitive closure of random graphs."""

import numpy as np
import pytest

from warplens.analysis.solver import join_bits, reachable, solve, solve_backward

NODES = 12


def random_graph(seed):
    """Return each node's successors, and a matrix that says which nodes a path of one edge or more connects."""
    edges = np.random.default_rng(seed).random((NODES, NODES)) < 0.13
    paths = edges @ np.linalg.matrix_power(edges | np.eye(NODES, dtype=bool), NODES)
    return [np.flatnonzero(row).tolist() for row in edges], paths


def as_bits(flags):
    return sum(1 << int(node) for node in np.flatnonzero(flags))


@pytest.mark.parametrize("seed", range(10))
def test_both_directions_and_the_search_agree_with_the_closure(seed):
    successors, paths = random_graph(seed)

    def propagate(node, passed):
        return [(successor, passed | 1 << node) for successor in successors[node]]

    ancestors = solve(dict.fromkeys(range(NODES), 0), propagate, join_bits)
    descendants = solve_backward(successors, 0, lambda node, ahead: ahead | 1 << node, join_bits)
    assert list(ancestors.values()) == [as_bits(column) for column in paths.T]
    assert descendants == [as_bits(row) for row in paths]
    expected = {0, *np.flatnonzero(paths[0]).tolist()}
    assert reachable([0], successors.__getitem__) == solve({0: 0}, propagate, join_bits).keys() == expected


def test_only_the_given_starts_are_propagated():
    assert solve({0: 1, 1: 2}, lambda node, state: [(2, state)], join_bits, starts=[1]) == {0: 1, 1: 2, 2: 2}
