"""Decompositions of small matrices by plane rotations, whose vectors have the signs that a GPU's have.

The signs of eigenvectors and singular vectors are arbitrary, and follow from the algorithm. These are textbook
algorithms, in the variants that agree with cuSOLVER's results. They work in double precision.
"""

import functools
import math

import numpy as np

from warplens.dropin.libraries.datatypes import Array
from warplens.dropin.libraries.lapack import routine

LARGEST_ORDER = 32
_EPSILON = float(np.finfo(np.float64).eps)
_MOST_SWEEPS = 100


def _givens(f: float, g: float) -> tuple[float, float, float]:
    """Return the cosine, the sine and the length. The cosine is positive where it is the larger of the two."""
    length = math.copysign(math.hypot(f, g), f if abs(f) > abs(g) else 1)
    return (f / length, g / length, length) if length else (1, 0, 0)


def _implicit_ql(diagonal: list[float], beside: list[float], epsilon: float) -> Array:
    """Diagonalize a symmetric tridiagonal matrix in place, with Wilkinson's shifts. Return its vectors as rows."""
    order = len(diagonal)
    vectors = np.eye(order)
    beside.append(0)
    for first in range(order - 1):
        for _ in range(_MOST_SWEEPS):
            is_coupled = (
                abs(beside[i]) > epsilon * (abs(diagonal[i]) + abs(diagonal[i + 1])) for i in range(first, order - 1)
            )
            last = next((i for i, coupled in enumerate(is_coupled, first) if not coupled), order - 1)
            if last == first:
                break
            ratio = (diagonal[first + 1] - diagonal[first]) / (2 * beside[first])
            lead = (
                diagonal[last] - diagonal[first] + beside[first] / (ratio + math.copysign(math.hypot(ratio, 1), ratio))
            )
            sine, cosine, moved = 1.0, 1.0, 0.0
            for i in reversed(range(first, last)):
                kept = cosine * beside[i]
                cosine, sine, beside[i + 1] = _givens(lead, sine * beside[i])
                lower = diagonal[i + 1] - moved
                gap = (diagonal[i] - lower) * sine + 2 * cosine * kept
                moved, lead = sine * gap, cosine * gap - kept
                diagonal[i + 1] = lower + moved
                vectors[i : i + 2] = np.array([[cosine, -sine], [sine, cosine]]) @ vectors[i : i + 2]
            diagonal[first] -= moved
            beside[first], beside[last] = lead, 0
    return vectors


def eigenvectors(hermitian: Array) -> tuple[Array, Array]:
    """Return the rising eigenvalues and the vectors of a matrix, of which only the lower triangle is read.

    Householder's reflections make it tridiagonal, and the iteration then starts at the end with the smaller number.
    """
    wide = hermitian.astype(np.result_type(hermitian, np.float64))
    reflectors, diagonal, beside, tau, _ = routine("hetrd" if wide.dtype.kind == "c" else "sytrd", wide)(
        wide, lower=True
    )
    basis = np.eye(len(wide), dtype=wide.dtype)
    if len(wide) > 1:
        basis[1:, 1:] = routine("orgqr", wide)(reflectors[1:, :-1], tau)[0]
    step = -1 if abs(diagonal[-1]) < abs(diagonal[0]) else 1
    values, epsilon = diagonal[::step].tolist(), float(np.finfo(hermitian.dtype).eps) / 2
    vectors = _implicit_ql(values, beside[: len(wide) - 1][::step].tolist(), epsilon)
    order = np.argsort(values, kind="stable")
    return np.array(values)[order], basis[:, ::step] @ vectors[order].T


@functools.cache
def _rounds(order: int) -> list[Array]:
    """The pairs of each round of a round-robin tournament, as a row of smaller indices and a row of larger ones."""
    players = range(order + order % 2)
    top, bottom, rounds = list(players[::2]), list(players[1::2]), []
    for _ in players[1:]:
        rounds.append(np.array([sorted(pair) for pair in zip(top, bottom, strict=True) if max(pair) < order], int))
        top, bottom = [top[0], bottom[0], *top[1:-1]][: len(top)], [*bottom[1:], top[-1] if top[1:] else bottom[0]]
    return [pairs.T for pairs in rounds if pairs.size]


def _rotation(order: int, p: Array, q: Array, turn: Array) -> Array:
    """The matrix that rotates in some disjoint planes, each by a complex number of length 1."""
    matrix = np.eye(order)
    matrix[p, p] = matrix[q, q] = turn.real
    matrix[q, p], matrix[p, q] = turn.imag, -turn.imag
    return matrix


def _two_sided_jacobi(a: Array) -> tuple[Array, Array, Array]:
    """Each step makes a pair of columns orthogonal by the smaller angle, and rotates them onto the axes."""
    order = len(a)
    left = right = np.eye(order)
    for _ in range(_MOST_SWEEPS):
        for p, q in _rounds(order):
            first, second = a[p, p] + 1j * a[q, p], a[p, q] + 1j * a[q, q]
            product, difference = (first * second.conj()).real, abs(first) ** 2 - abs(second) ** 2
            turn = np.exp(0.5j * np.arctan2(np.where(difference < 0, -2, 2) * product, abs(difference)))
            first, second = turn.real * first + turn.imag * second, turn.real * second - turn.imag * first
            # The longer column gives the more accurate direction.
            across = np.where((1j * first * second.conj()).real < 0, 1j, -1j) * second
            direction = np.exp(1j * np.angle(np.where(abs(first) < abs(second), across, first)))
            rows, columns = _rotation(order, p, q, direction), _rotation(order, p, q, turn)
            a, left, right = rows.T @ a @ columns, left @ rows, right @ columns
        if abs(a - np.diag(a.diagonal())).max() <= 4 * _EPSILON * abs(a).max():
            break
    values = a.diagonal()
    falling = np.argsort(-abs(values), kind="stable")
    return left[:, falling], abs(values)[falling], (right * np.where(values < 0, -1, 1))[:, falling]


def singular_vectors(a: Array) -> tuple[Array, Array, Array]:
    """Return U, the falling singular values and V of a real matrix. One that is not square is first factored as QR."""
    rows, columns = a.shape
    if rows < columns:
        return singular_vectors(a.T)[::-1]
    scale = float(abs(a).max()) or 1
    scaled = a.astype(np.float64) / scale
    basis, square = np.linalg.qr(scaled, "complete") if rows > columns else (np.eye(rows), scaled)
    left, values, right = _two_sided_jacobi(square[:columns])
    basis[:, :columns] = basis[:, :columns] @ left
    return basis, values * scale, right
