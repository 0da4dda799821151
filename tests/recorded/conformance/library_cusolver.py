"""cuSOLVER's dense functions, and cuBLAS's `trsv` and `getriBatched`: their statuses, and sketches of their results.

cuSOLVER accepts some sizes on which its kernels then fault, so a call with odd arguments is only captured.
"""

import re

import numpy as np
from library_probe import (
    ABI,
    CODE,
    DTYPE,
    LETTERS,
    SIZE,
    WORKSPACE,
    A,
    answer,
    call,
    discarded,
    get,
    line,
    main,
    parameters,
    put,
    sketch,
    status,
    under_capture,
)

TYPED = "potrf potrs potrfBatched potrsBatched potri getrf getrs geqrf orgqr ormqr sytrf gesvd gesvdj gesvdjBatched"
TYPED += " gesvdaStridedBatched syevd syevj syevjBatched sygvd trsv getriBatched"
GENERIC = "Xpotrf Xpotrs Xgetrf Xgetrs Xgeqrf Xsytrs Xtrtri Xsyevd XsyevBatched Xgeev Xgesvd"
STEMS = f"{TYPED} {GENERIC}".split()
ALIASES = {"aarray": "a", "devipiv": "ipiv", "p": "ipiv", "vt": "v", "x": "b", "devinfo": "info", "infoarray": "info"}
ALIASES |= {"workspace": "work", "bufferondevice": "work", "ldvt": "ldv", "workspaceinbytesondevice": "lwork"}
NAMES = "a", "b", "c", "tau", "w", "s", "u", "v", "vl", "vr", "ipiv", "info"
ARRAYS = {name: A + SIZE // 4 + (number << 17) for number, name in enumerate(NAMES)}
TABLES = A + SIZE // 8
COUNT, LEADING = 64, 6
SIZES, CHOICES, TYPES = (-1, 0, 1, 5), (-1, 0, 1, 2, 3), (0, 1, 2, 4, 5)
# For each parameter: a valid value, and the others to try.
PARAMETERS = {
    **{name: (value, SIZES) for name, value in {"m": 4, "n": 3, "k": 2, "nrhs": 1, "rank": 2, "batchsize": 2}.items()},
    **dict.fromkeys(["uplo", "trans", "side", "diag", "econ", "jobvl"], (0, CHOICES)),
    **dict.fromkeys(["jobz", "jobvr", "itype", "incx"], (1, CHOICES)),
    **dict.fromkeys(["jobu", "jobvt"], (ord("A"), b"ASONXa")),
    **dict.fromkeys(["lda", "ldb", "ldc", "ldu", "ldv", "ldvl", "ldvr"], (LEADING, (-1, 0, 1, 2, 3))),
    **dict.fromkeys(["stridea", "strides", "strideu", "stridev"], (30, (0, 1))),
    "lwork": (SIZE // 32, (-1, 0)),
}
HANDLE, BLAS = answer("cusolverDnCreate"), answer("cublasCreate")
OPTIONS = {"X": "Params", "gesvd": "GesvdjInfo", "syev": "SyevjInfo"}
OPTIONS = {stem: answer(f"cusolverDnCreate{kind}") for stem, kind in OPTIONS.items()}
REFUSALS = {HANDLE: (3, 8, 9), BLAS: (7, 15)}
HOST = np.zeros(SIZE, np.uint8)


def symbol(stem, letter):
    if stem[0] == "X":
        return f"cusolverDn{stem}"
    if stem in ("trsv", "getriBatched"):
        return f"cublas{letter}{stem}"
    if letter in "CZ":
        stem = re.sub("^sy(?=ev|gv)", "he", re.sub("^or", "un", stem))
    return f"cusolverDn{letter}{stem}"


def names_of(function):
    return [ALIASES.get(name, name.removeprefix("d_")) for name in parameters(function)]


class Call:
    """A valid call on seeded matrices with large diagonals, and then some changes to its arguments or its data."""

    def __init__(self, stem, letter, data=None, **changes):
        self.function, kind = symbol(stem, letter), LETTERS[letter]
        real = {"c32": "f32", "c64": "f64"}.get(kind, kind)
        self.kinds = dict.fromkeys(ARRAYS, kind) | {"s": real, "w": real, "ipiv": "i32", "info": "i32"}
        if stem == "Xgeev":
            self.kinds["w"] = changes.pop("values", kind)
        given = {name: value for name, (value, _) in PARAMETERS.items()} | ARRAYS
        given |= {f"datatype{name}": CODE[self.kinds[ALIASES.get(name, name)]] for name in (*ARRAYS, "vt")}
        given |= {"computetype": CODE[kind], "handle": BLAS if "cublas" in self.function else HANDLE}
        given |= {"params": next((value for start, value in OPTIONS.items() if stem.startswith(start)), 0)}
        given |= {"work": WORKSPACE, "rwork": 0, "bufferonhost": HOST, "workspaceinbytesonhost": SIZE, "h_r_nrmf": HOST}
        given |= {"lwork": SIZE} if stem[0] == "X" else {}
        self.given = given | changes
        self.before = {name: self.contents(name, stem) for name in ARRAYS if name in names_of(self.function)}
        for name, values in (data or {}).items():
            for position, value in values.items():
                self.before[name][position] = value
        if stem[0] == "X" and "ipiv" in self.before:
            self.before["ipiv"] = self.before["ipiv"].astype(np.int64).view(np.int32)
        for name, values in self.before.items():
            put(ARRAYS[name], values, self.kinds[name])
        for name, declared in zip(names_of(self.function), self.declared(), strict=True):
            if declared.startswith("**"):
                table = TABLES + 1024 * list(ARRAYS).index(name)
                pointers = ARRAYS[name] + np.arange(8) * LEADING * self.given["n"] * DTYPE[kind]().itemsize
                put(table, pointers.view(np.int32), "i32")
                self.given[name] = table

    def declared(self):
        return ABI["functions"][ABI["current"].get(self.function, self.function)][1:]

    def contents(self, name, stem):
        if name in ("ipiv", "info"):
            pivots = [1, 2, 3, 4, 5] if stem == "Xsytrs" else [1, 1, 1] if self.given["n"] < 3 else [2, 3, 3]
            return np.resize(np.int32(pivots if name == "ipiv" else 77), COUNT)
        random = np.random.RandomState(list(ARRAYS).index(name))
        values = random.uniform(-1, 1, 4 * COUNT) + 1j * random.uniform(-1, 1, 4 * COUNT)
        columns = np.arange(4 * COUNT // LEADING)
        rows = columns % max(self.given["n"], 1)
        if name in "ab" and not re.search("getrf|svd|geev", stem):
            values[columns * LEADING + rows] = 4 + rows
        return (values if self.kinds[name][0] == "c" else values.real).astype(DTYPE[self.kinds[name]])

    def run(self, stream=0):
        call("cusolverDnSetStream", HANDLE, stream)
        call("cublasSetStream", BLAS, stream)
        return status(self.function, *map(self.given.get, names_of(self.function)))

    def verdict(self):
        """The status of the function for the size of the workspace, and the outcome if the call itself is refused."""
        sizing = self.function + "_bufferSize"
        given = self.given | {name: np.zeros(1, np.int64) for name in ("lwork", "workspaceinbytesonhost")}
        sized = status(sizing, *map(given.get, names_of(sizing))) if sizing in ABI["functions"] else "-"
        with discarded() as stream:
            is_refused = self.run(stream) in REFUSALS[self.given["handle"]]
        return f"{sized}/{self.outcome() if is_refused else 'ok'}"

    def outcome(self):
        """The function's status, and `info`."""
        ran = self.run()
        return f"{ran}/{get(ARRAYS['info'], 1, 'i32')[0]:.0f}" if "info" in self.before else ran

    def results(self):
        """Each array that the call has changed, with zeros for the elements that it has left alone."""
        after = {name: get(ARRAYS[name], len(values), self.kinds[name]) for name, values in self.before.items()}
        changed = {name: values != self.before[name] for name, values in after.items()}
        return {name: np.where(mask, after[name], 0) for name, mask in changed.items() if mask.any()}


def arguments():
    for stem in STEMS:
        for letter in "SZ":
            for name in names_of(symbol(stem, letter)):
                others = TYPES if "type" in name and name != "itype" else PARAMETERS.get(name, (0, ()))[1]
                if others and (letter == "S" or name == "trans" or others is TYPES):
                    found = [Call(stem, letter, **{name: value}).verdict() for value in others]
                    line(f"cusolver.{letter}.{stem}.{name}", *found)
    for stem in ("gesvdjBatched", "syevjBatched"):
        line(f"cusolver.{stem}.large", Call(stem, "S", m=33, n=33, lda=33, ldu=33, ldv=33, batchsize=1).verdict())
    line("cusolver.gesvd.both_overwrite", Call("gesvd", "S", jobu=ord("O"), jobvt=ord("O")).verdict())
    for stem, name in [("gesvd", "ldu"), ("gesvd", "ldv"), ("gesvdj", "ldu"), ("gesvdjBatched", "ldv")]:
        unused = {"jobu": ord("N"), "jobvt": ord("N"), "jobz": 0}
        line(f"cusolver.{stem}.unused_{name}", *(Call(stem, "S", **unused, **{name: ld}).verdict() for ld in (0, 1, 4)))


def captures():
    for stem in STEMS:
        Call(stem, "S").run()
        line(f"cusolver.{stem}.captured", *under_capture(Call(stem, "S").run))


FIRST_COLUMN, SMALL_DIAGONAL = dict.fromkeys(range(LEADING), 0), {0: 0.01, 7: 0.02, 14: 0.01}
VARIANTS = {
    "": {},
    "potr|sy|trtri|trsv": {"uplo": 1},
    "getrs|trsv": {"trans": 1},
    "getrs|mqr|trsv": {"trans": 2},
    "mqr": {"side": 1},
    "ormqr": {"trans": 1},
    "trtri|trsv": {"diag": 1},
    "getrf|geqrf|svdj": {"m": 2},
    "getr": {"ipiv": 0},
    "svdj$": {"econ": 1},
    "svd[ja]|syev|sygv": {"jobz": 0},
    "gesvd$": {"jobu": ord("S"), "jobvt": ord("N")},
    "X?gesvd$": {"jobu": ord("O"), "jobvt": ord("S")},
    "sygv": {"itype": 2},
    "geev": {"jobvr": 0},
    "Xgeev": {"values": "c64"},
    "potrf|potri|getrf|trtri|getri": {"data": {"a": FIRST_COLUMN}},
    "sytrf": {"data": {"a": SMALL_DIAGONAL}},
}


def cases():
    for number, (pattern, changes) in enumerate(VARIANTS.items()):
        for stem in (stem for stem in STEMS if re.search(pattern, stem)):
            # cuSOLVER 12.0's own `Zsytrf` can fault when it has to swap rows.
            for letter in "D" if pattern == "sytrf" else "DZ" if pattern else "SDCZ":
                yield f"cusolver.{letter}.{stem}.{number}", stem, Call(stem, letter, **changes)


def results():
    """Vectors are compared without their signs. A matrix whose contents are undefined afterwards is left out."""
    for name, stem, case in cases():
        line(name, case.outcome())
        found = case.results()
        is_spectral = re.search("svd|ev|gv", stem)
        has_vectors_in_a = case.given["jobz"] if "sy" in stem else case.given["jobu"] == ord("O")
        if is_spectral and not has_vectors_in_a or found.get("info", [0])[0] and "getrf" not in stem:
            found.pop("a", None)
        for array in case.before:
            values = found.get(array, [0])
            line(f"{name}.{array}", *sketch(np.abs(values) if is_spectral and array[0] in "auv" else values))


if __name__ == "__main__":
    main(arguments, results, captures)
