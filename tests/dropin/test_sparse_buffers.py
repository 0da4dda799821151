"""The work buffers of cuSPARSE's functions are checked like their other operands."""

import re
import sys

from support import DATA, need_module

WITH_BUFFERS = """SpMV SpMM SDDMM SpSV_solve SpSM_solve SpGEMM_copy SparseToDense DenseToSparse_convert Csr2cscEx2
XcoosortByRow XcoosortByColumn Xcsrsort Xcscsort Xcsrgeam2Nnz Scsrgeam2
Sbsrsv2_analysis Sbsrsv2_solve Sbsrsm2_analysis Sbsrsm2_solve"""


def test_a_buffer_that_another_stream_writes_is_a_race(execute):
    need_module("scipy")
    racing, ordered = (
        execute("--check", sys.executable, DATA / "programs/sparse_buffers.py", case) for case in ("racing", "ordered")
    )
    assert racing.returncode == 1 and set(re.findall(r"cusparse(\w+)", racing.stderr)) == set(WITH_BUFFERS.split())
    assert ordered.returncode == 0, ordered.stderr
