"""cuSOLVER's Cholesky, LU, QR and LDL factorizations, and the functions that use their factors."""

import functools

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.libraries import lapack
from warplens.dropin.libraries.cusolver.problems import Problem, routines
from warplens.dropin.libraries.datatypes import Array
from warplens.dropin.libraries.lapack import routine
from warplens.dropin.status import Failure, Status


@routines("potrf Xpotrf potrfBatched")
def factor_cholesky(problem: Problem) -> None:
    def factor(a: Array) -> int:
        a[...], info = routine("potrf", a)(a, lower=problem.is_lower, clean=False)
        return int(info) or lapack.first_zero(~np.isnan(a.diagonal()))

    n = problem.n
    problem.check(lda=problem.lda >= max(n, 1), batchsize=problem.batch > 0)
    problem.solve(factor, problem.matrices("a", n, n).written())


@routines("potrs Xpotrs potrsBatched")
def solve_cholesky(problem: Problem) -> None:
    def solve(b: Array, a: Array) -> None:
        b[...] = routine("potrs", a)(a, b, lower=problem.is_lower)[0]

    n, columns = problem.n, problem.nrhs
    leading = {"lda": problem.lda >= max(n, 1), "ldb": problem.ldb >= max(n, 1)}
    problem.check(nrhs=columns == 1 or problem.routine != "potrsBatched", batchsize=problem.batch > 0, **leading)
    problem.solve(solve, problem.matrices("b", n, columns).written(), problem.matrices("a", n, n))


@routines("potri")
def invert_cholesky(problem: Problem) -> None:
    def invert(a: Array) -> None:
        """cuSOLVER does not report a singular factor, and gives NaNs."""
        a[...], info = routine("potri", a)(a, lower=problem.is_lower)
        if info:
            a[(np.tril_indices if problem.is_lower else np.triu_indices)(len(a))] = np.nan

    problem.check(lda=problem.lda >= max(problem.n, 1))
    problem.solve(invert, problem.matrices("a", problem.n, problem.n).written())


@routines("Xtrtri")
def invert_triangle(problem: Problem) -> None:
    def invert(a: Array) -> int:
        a[...], info = routine("trtri", a)(a, lower=problem.is_lower, unitdiag=problem.diag)
        if problem.diag == C.CUBLAS_DIAG_UNIT:
            np.fill_diagonal(a, 1)
        return int(info)

    problem.check(lda=problem.lda >= max(problem.n, 1))
    problem.solve(invert, problem.matrices("a", problem.n, problem.n).written())


@routines("getrf Xgetrf")
def factor_lu(problem: Problem) -> None:
    m, n = problem.m, problem.n
    problem.check(lda=problem.lda >= m)
    problem.solve(lapack.factor_lu, problem.matrices("a", m, n).written(), problem.vectors("ipiv", min(m, n)).written())


@routines("getrs Xgetrs")
def solve_lu(problem: Problem) -> None:
    n = problem.n
    problem.check(lda=problem.lda >= max(n, 1), ldb=problem.ldb >= max(n, 1))
    factors = problem.matrices("a", n, n), problem.vectors("ipiv", n)
    sides = problem.matrices("b", n, problem.nrhs).written()
    problem.solve(functools.partial(lapack.solve_lu, operation=problem.trans), *factors, sides)


@routines("geqrf Xgeqrf")
def factor_qr(problem: Problem) -> None:
    m, n = problem.m, problem.n
    problem.check(lda=problem.lda >= max(m, 1))
    problem.solve(lapack.factor_qr, problem.matrices("a", m, n).written(), problem.vectors("tau", min(m, n)).written())


@routines("orgqr")
def form_q(problem: Problem) -> None:
    def form(a: Array, tau: Array) -> None:
        a[...] = routine("orgqr", a)(a, tau, lwork=lapack.BLOCK * n)[0] if tau.size else np.eye(m, n)

    m, n, k = problem.m, problem.n, problem.k
    problem.check(n=n <= m, k=k <= n, lda=problem.lda >= max(m, 1))
    problem.solve(form, problem.matrices("a", m, n).written(), problem.vectors("tau", k))


@routines("ormqr")
def multiply_by_q(problem: Problem) -> None:
    def multiply(c: Array, a: Array, tau: Array) -> None:
        if tau.size:
            options = "LR"[problem.side], "NTC"[problem.trans]
            c[...] = routine("ormqr", a)(*options, a.copy(order="F"), tau, c, lapack.BLOCK * max(m, n))[0]

    m, n, k = problem.m, problem.n, problem.k
    order = m if problem.side == C.CUBLAS_SIDE_LEFT else n
    operations = C.CUBLAS_OP_N, C.CUBLAS_OP_C if problem.is_complex else C.CUBLAS_OP_T
    leading = {"lda": problem.lda >= max(order, 1), "ldc": problem.ldc >= max(m, 1)}
    problem.check(trans=problem.trans in operations, k=k <= order, **leading)
    reflectors = problem.matrices("a", order, k), problem.vectors("tau", k)
    problem.solve(multiply, problem.matrices("c", m, n).written(), *reflectors)


@routines("sytrf")
def factor_ldl(problem: Problem) -> None:
    def factor(a: Array, pivots: Array) -> int:
        a[...], pivots[...], info = routine("sytrf", a)(a, lower=problem.is_lower)
        return int(info)

    n = problem.n
    problem.check(lda=problem.lda >= max(n, 1), lwork=problem.lwork > 0)
    problem.require_pivots()
    problem.solve(factor, problem.matrices("a", n, n).written(), problem.vectors("ipiv", n).written())


@routines("Xsytrs")
def solve_ldl(problem: Problem) -> None:
    def solve(b: Array, a: Array, pivots: Array) -> None:
        lapack.check_pivots(abs(pivots), n)
        blocks = np.flatnonzero(pivots < 0)
        if len(blocks) % 2 or (blocks[1::2] - blocks[::2] != 1).any():
            raise Failure(Status.ILLEGAL_ADDRESS, f"{problem.call.name} is given negative pivots that are not in pairs")
        b[...] = routine("sytrs", a)(a, pivots, b, lower=problem.is_lower)[0]

    n = problem.n
    problem.check(lda=problem.lda >= max(n, 1), ldb=problem.ldb >= max(n, 1))
    problem.require_pivots()
    factors = problem.matrices("a", n, n), problem.vectors("ipiv", n)
    problem.solve(solve, problem.matrices("b", n, problem.nrhs).written(), *factors)
