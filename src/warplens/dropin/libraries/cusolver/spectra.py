"""cuSOLVER's eigenvalues and singular values.

LAPACK computes them, except where `rotations` gives the vectors of a small matrix a GPU's signs.
"""

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.libraries.cusolver import rotations
from warplens.dropin.libraries.cusolver.problems import Problem, routines
from warplens.dropin.libraries.datatypes import Array
from warplens.dropin.libraries.lapack import routine
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.marshalling import write_number
from warplens.dropin.status import LibraryFailure

_LARGEST_IN_A_BATCH = 32
_ALL, _SOME, _OVERWRITE, _NONE = b"ASON"


def _not_converged(*results: Array) -> int:
    """Fill the results for a matrix that is not finite, which LAPACK must not see, and return `info`."""
    for each in results:
        each[...] = np.nan
    return 1


def _triangle(problem: Problem, a: Array) -> Array:
    return np.tril(a) if problem.is_lower else np.triu(a)


@routines("syevd Xsyevd syevj syevjBatched XsyevBatched")
def symmetric_eigenvalues(problem: Problem) -> None:
    def solve(a: Array, values: Array) -> int:
        if not np.isfinite(_triangle(problem, a)).all():
            return _not_converged(values, a)
        if problem.jobz and n <= rotations.LARGEST_ORDER and "syevj" not in problem.routine:
            # For an upper triangle, only the batched function starts from the last column.
            step = -1 if not problem.is_lower and problem.routine == "XsyevBatched" else 1
            values[...], a[::step] = rotations.eigenvectors(
                a[::step, ::step] if problem.is_lower or step < 0 else a.conj().T
            )
            return 0
        syevd = routine("heevd" if problem.is_complex else "syevd", a)
        values[...], a[...], info = syevd(a, compute_v=problem.jobz, lower=problem.is_lower)
        return int(info)

    n = problem.n
    problem.check(lda=problem.lda >= max(n, 1), batchsize=problem.batch > 0 or not problem.is_generic)
    problem.solve(solve, problem.matrices("a", n, n).written(), problem.vectors("w", n).written())


@routines("sytrd")
def tridiagonal_form(problem: Problem) -> None:
    def reduce(a: Array, diagonal: Array, beside: Array, tau: Array) -> None:
        if n == 1:
            diagonal[...] = a[0].real
        else:
            sytrd = routine("hetrd" if problem.is_complex else "sytrd", a)
            a[...], diagonal[...], beside[...], tau[...], _ = sytrd(a, lower=problem.is_lower)

    n = problem.n
    problem.check(lda=problem.lda >= max(n, 1))
    lengths = {"d": n, "e": max(n - 1, 0), "tau": max(n - 1, 0)}
    vectors = (problem.vectors(name, length).written() for name, length in lengths.items())
    problem.solve(reduce, problem.matrices("a", n, n).written(), *vectors)


@routines("sygvd")
def generalized_eigenvalues(problem: Problem) -> None:
    def solve(a: Array, b: Array, values: Array) -> int:
        if not np.isfinite([_triangle(problem, a), _triangle(problem, b)]).all():
            return _not_converged(values, a)
        sygvd = routine("hegvd" if problem.is_complex else "sygvd", a)
        values[...], a[...], info = sygvd(a, b, problem.itype, "NV"[problem.jobz], "UL"[problem.is_lower])
        b[...] = routine("potrf", b)(b, lower=problem.is_lower, clean=False)[0]
        return int(info)

    n = problem.n
    problem.check(lda=problem.lda >= max(n, 1), ldb=problem.ldb >= max(n, 1))
    matrices = (problem.matrices(name, n, n).written() for name in "ab")
    problem.solve(solve, *matrices, problem.vectors("w", n).written())


@routines("Xgeev")
def general_eigenvalues(problem: Problem) -> None:
    """Real eigenvalues of a real matrix have all their real parts first, and then all their imaginary parts."""

    def solve(a: Array, values: Array, vectors: Array) -> int:
        if not np.isfinite(a).all():
            return _not_converged(values, vectors)
        *parts, _, right, info = routine("geev", a)(a, compute_vl=False, compute_vr=problem.jobvr)
        values[...] = parts[0] + 1j * parts[1] if len(parts) == 2 and not is_split else np.concatenate(parts)
        if vectors.size:
            vectors[...] = right
        return int(info)

    n, order = problem.n, problem.n * problem.jobvr
    problem.check(lda=problem.lda >= max(n, 1), ldvl=problem.ldvl >= 1, ldvr=problem.ldvr >= max(order, 1))
    if problem.jobvl:
        raise LibraryFailure(C.CUSOLVER_STATUS_INTERNAL_ERROR, "cuSOLVER computes no left eigenvectors")
    is_split = not problem.is_complex and problem.datatypew == problem.type
    results = problem.vectors("w", n * (1 + is_split)).written(), problem.matrices("vr", order, order).written()
    problem.solve(solve, problem.matrices("a", n, n).written(), *results)


def _decompose(a: Array, values: Array, left: Array, right: Array) -> int:
    """Store as many singular values and vectors as the results have room for. `right` gets V's conjugate transpose."""
    if not np.isfinite(a).all():
        return _not_converged(values, left, right)
    is_full = max(left.shape[1], len(right)) > min(a.shape)
    u, s, vh, info = routine("gesdd", a)(a, compute_uv=bool(left.size or right.size), full_matrices=is_full)
    values[...] = s[: len(values)]
    if left.size:
        left[...] = u[:, : left.shape[1]]
    if right.size:
        right[...] = vh[: len(right)]
    return int(info)


def _decompose_to_columns(a: Array, values: Array, left: Array, right: Array) -> int:
    """Store V itself, and not its conjugate transpose."""
    info = _decompose(a, values, left, right.T)
    np.conjugate(right, out=right)
    return info


@routines("gesvd Xgesvd")
def singular_values(problem: Problem) -> None:
    def solve(a: Array, values: Array, left: Array, right: Array) -> int:
        return _decompose(a, values, a if jobs[0] == _OVERWRITE else left, a[:n] if jobs[1] == _OVERWRITE else right)

    m, n, jobs = problem.m, problem.n, (problem.jobu, problem.jobvt)
    columns, rows = ({_ALL: size, _SOME: min(m, n)}.get(job, 0) for job, size in zip(jobs, (m, n), strict=True))
    leading = {"lda": problem.lda >= max(m, 1), "ldu": problem.ldu >= max(m * bool(columns), 1)}
    problem.check(jobvt=jobs != (_OVERWRITE, _OVERWRITE), ldv=problem.ldv >= max(rows, 1), **leading)
    if 0 < m < n:
        problem.refuse("the matrix must have at least as many rows as columns", 0)
    vectors = problem.matrices("u", m, columns).written(), problem.matrices("v", rows, n).written()
    problem.solve(solve, problem.matrices("a", m, n).written(), problem.vectors("s", min(m, n)).written(), *vectors)


def _leading_rules(problem: Problem) -> dict[str, bool]:
    m, n = max(problem.m, 1), max(problem.n, 1)
    return {"lda": problem.lda >= m, "ldu": problem.ldu >= m, "ldv": problem.ldv >= n}


def _singular_vectors(problem: Problem, left: int, right: int) -> tuple[StridedArray, StridedArray]:
    u, v = problem.matrices("u", problem.m, left * problem.jobz), problem.matrices("v", problem.n, right * problem.jobz)
    return u.written(), v.written()


@routines("gesvdj gesvdjBatched Xgesvdp")
def singular_values_of_any_shape(problem: Problem) -> None:
    """`gesvdp` may perturb a matrix that is nearly singular, and says by how much. The stand-in never does."""

    def solve(a: Array, values: Array, left: Array, right: Array) -> int:
        if problem.routine != "gesvdjBatched" or problem.is_complex or not (problem.jobz and np.isfinite(a).all()):
            return _decompose_to_columns(a, values, left, right)
        left[...], values[...], right[...] = rotations.singular_vectors(a)
        return 0

    m, n = problem.m, problem.n
    rules = _leading_rules(problem)
    if problem.routine == "gesvdjBatched":
        rules |= {"m": m <= _LARGEST_IN_A_BATCH, "n": n <= _LARGEST_IN_A_BATCH, "lwork": problem.lwork > 0}
    problem.check(**rules)
    vectors = _singular_vectors(problem, *(min(m, n), min(m, n)) if problem.get("econ", 0) else (m, n))
    values = problem.vectors("s", min(m, n)).written()
    problem.solve(solve, problem.matrices("a", m, n).written(), values, *vectors)
    if perturbation := problem.get("h_err_sigma", 0):
        write_number(perturbation, 0, 8)


@routines("gesvdaStridedBatched")
def largest_singular_values(problem: Problem) -> None:
    """The norm of the residual goes to the host, if the program asks for it."""

    def solve(a: Array, values: Array, left: Array, right: Array, residual: Array) -> int:
        info = _decompose_to_columns(a, values, left, right)
        if residual.size and left.size:
            residual[...] = np.linalg.norm(a - left * values @ right.conj().T)
        return info

    m, n, rank = problem.m, problem.n, problem.rank
    strides = {
        "stridea": problem.lda * n,
        "strides": rank,
        "strideu": problem.ldu * rank,
        "stridev": problem.ldv * rank,
    }
    rules = {name: problem.get(name, 0) >= least for name, least in strides.items()} | _leading_rules(problem)
    if not problem.jobz:
        rules |= dict.fromkeys(["ldu", "ldv", "strideu", "stridev"], True)
    problem.check(rank=rank <= n, m=m >= n, lwork=problem.lwork > 0, **rules)
    residuals = StridedArray("the residuals", problem.h_r_nrmf, np.dtype(np.float64), is_written=True, on_host=True)
    residuals = residuals._replace(shape=(problem.batch, int(bool(residuals.address))), strides=(1, 1))
    results = problem.vectors("s", rank).written(), *_singular_vectors(problem, rank, rank), residuals
    problem.solve(solve, problem.matrices("a", m, n), *results)
