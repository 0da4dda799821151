#!/usr/bin/env python3
"""Run PyTorch's own operator samples (OpInfo) on "cuda", and record them or compare them with an H100's results.

    python operators.py record OUT.jsonl --dtypes float32,int64     # on a GPU
    warplens exec -- python operators.py check h100.jsonl [--only softmax] [--part 0/10]

It needs torch==2.11.0, the release that was recorded, with expecttest and hypothesis. Inputs are made on the CPU.
An `exact` case ran only PyTorch's own kernels, and must give every bit. The others must be close: `unordered` ones
differed between runs on the GPU, and the rest called a vendor's library: for `products` (matrices, convolutions,
norms), `fft` or a `solver`. A solver's result may rightly differ in signs.
"""

import argparse
import collections
import functools
import hashlib
import json
import pathlib
import random
import re
import sys
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

UNDEFINED = re.compile(r"empty|resize|jiterator|^to$|^as_strided|max_unpool|^scatter$|^put$|^index_put$|lowrank")
OWN_KERNEL = re.compile(r"at::|at_cuda_detail|pytorch_flash|fmha_cutlass|_kernel$|_vectorized\d|anonymous namespace")
LIBRARIES = {
    "unordered": r"mode|repeat_interleave",  # PyTorch's own kernels, under names that look foreign.
    "fft": r"fft\.|i?stft",
    "products": r"v?dot|inner|cov|corrcoef|einsum|(__r)?matmul|b?mm|mv|b?add|tensordot|"
    r"matrix_exp|linalg\.(multi_|vec)dot|nn\.|_batch|cdist",
    "solver": "",
}
TOLERANCE = {"float16": 5e-3, "bfloat16": 3e-2, "float64": 1e-8}
SAMPLES = 3


def tensors(tree):
    for leaf in tree_leaves(tree):
        if isinstance(leaf, (torch.Tensor, int, float, complex)):
            tensor = torch.as_tensor(leaf).detach().cpu()
            yield tensor.to_dense().resolve_conj().resolve_neg().flatten().clone(memory_format=torch.contiguous_format)


def digest(tree):
    data = b"".join(bytes(t.view(torch.uint8).numpy()) for t in tensors(tree) if t.numel())
    return hashlib.sha256(data).hexdigest()[:12]


def sketch(tree):
    """Summarize tensors as the norm of their finite values, and three projections on fixed random signs."""
    parts = [torch.view_as_real(t.cdouble()).flatten().numpy() for t in tensors(tree)]
    values = np.nan_to_num(np.concatenate([np.zeros(0), *parts]), nan=0, posinf=0, neginf=0).clip(-1e100, 1e100)
    signs = np.random.RandomState(1).choice([-1.0, 1.0], (3, len(values)))
    return [float(f"{x:.11g}") for x in (np.linalg.norm(values), *signs @ values)]


def run(op, sample, backward):
    def moved(x):
        if not isinstance(x, torch.Tensor):
            return "cuda" if isinstance(x, str) and x == "cpu" else x
        return x.detach().cuda().requires_grad_(x.requires_grad)

    torch.manual_seed(7)
    first, args, kwargs = tree_map(moved, (sample.input, sample.args, sample.kwargs))
    result = op(first, *args, **kwargs)
    if backward:
        sources = [x for x in tree_leaves((first, args, kwargs)) if isinstance(x, torch.Tensor) and x.requires_grad]
        outputs = [y for y in tree_leaves(result) if isinstance(y, torch.Tensor) and y.requires_grad]
        seeds = [torch.arange(y.numel()).remainder(7).sub(2).reshape(y.shape).to(y.dtype).cuda() for y in outputs]
        result = torch.autograd.grad(outputs, sources, seeds, allow_unused=True)
    return list(tensors(result))


def cases(dtypes, part, only):
    index, parts = map(int, part.split("/"))
    for op in op_db[index::parts]:
        if UNDEFINED.search(op.name) or only not in op.full_name:
            continue
        for name in dtypes:
            dtype = getattr(torch, name.removesuffix("-backward"))
            backward = name.endswith("-backward")
            if dtype not in (op.supported_backward_dtypes if backward else op.supported_dtypes)("cuda"):
                continue
            torch.manual_seed(1), random.seed(1), np.random.seed(1)
            try:
                samples = list(op.sample_inputs("cpu", dtype, requires_grad=backward))
            except Exception:  # Some samples can only be made on a GPU.
                continue
            size = [sum(t.numel() for t in tensors(sample.input)) for sample in samples]
            for i in sorted(range(len(samples)), key=lambda i: -size[i])[:: max(len(samples) // SAMPLES, 1)][:SAMPLES]:
                inputs = digest((samples[i].input, samples[i].args, samples[i].kwargs))
                yield f"{op.full_name} {name} {i}", inputs, functools.partial(run, op, samples[i], backward)


def record(options):
    with open(options.file, "w") as out:
        for name, inputs, call in cases(options.dtypes.split(","), options.part, options.only):
            try:
                results = [call(), call()]
                with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                    results.append(call())
            except Exception as error:
                print("left out:", name, str(error)[:80].replace("\n", " "))
                continue
            kernels = {e.name for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA}
            kernels = sorted(k for k in kernels if not k.startswith("Mem"))
            if all(map(OWN_KERNEL.search, kernels)):
                kind = "exact" if len(set(map(digest, results))) == 1 else "unordered"
            else:
                kind = next(kind for kind, names in LIBRARIES.items() if re.match(names, name))
            if kernels:
                row = {
                    "case": name,
                    "kind": kind,
                    "inputs": inputs,
                    "digest": digest(results[0]),
                    "sketch": sketch(results[0]),
                }
                print(json.dumps(row), file=out, flush=True)


def check(options):
    rows = {row["case"]: row for row in map(json.loads, options.file.read_text().splitlines())}
    passed, total = collections.Counter(), collections.Counter()
    for name, inputs, call in cases(sorted({case.split()[1] for case in rows}), options.part, options.only):
        row = rows.get(name)
        if not row or options.kinds and row["kind"] not in options.kinds.split(","):
            continue
        # The CPU's LAPACK makes most inputs of the solvers, so their last bits vary.
        if row["inputs"] != inputs and row["kind"] != "solver":
            print(f"{name}: left out, since this CPU makes other inputs")
            continue
        try:
            result, limit = call(), TOLERANCE.get(name.split()[1].removesuffix("-backward"), 2e-3) * row["sketch"][0]
            close = np.allclose(sketch(result), row["sketch"], rtol=0, atol=limit + 1e-12)
            good = digest(result) == row["digest"] if row["kind"] == "exact" else close
            problem = "" if good else "close, but other bits" if close else "wrong"
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"[:160].replace("\n", " ")
        total[row["kind"]] += 1
        passed[row["kind"]] += not problem
        if problem:
            print(f"{name} ({row['kind']}): {problem}", flush=True)
    print(", ".join(f"{passed[kind]} of {count} {kind}" for kind, count in sorted(total.items())) or "no case ran")
    return not total or any(passed[kind] < options.share * count for kind, count in total.items())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("verb", choices=["record", "check"])
    parser.add_argument("file", type=pathlib.Path)
    parser.add_argument("--dtypes", default="float32,bfloat16,int64,float32-backward")
    parser.add_argument("--only", default="", help="part of an operator's name")
    parser.add_argument("--kinds", default="", help="check only these kinds of case, with commas")
    parser.add_argument("--part", default="0/1", help="I/N: every Nth operator, from the Ith")
    parser.add_argument("--share", type=float, default=1.0, help="the share of each kind that must pass")
    options = parser.parse_args()
    sys.exit({"record": record, "check": check}[options.verb](options))
