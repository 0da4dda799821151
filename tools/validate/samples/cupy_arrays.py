"""CuPy's own kernels and its use of NVIDIA's libraries, compared with NumPy and SciPy."""

import cupy as cp
import cupyx.scipy.sparse
import numpy as np
import scipy.sparse

host = np.random.default_rng(0).standard_normal((24, 24))
device = cp.asarray(host)
for compute in (
    lambda xp, a: xp.exp(a).sum(axis=0),
    lambda xp, a: xp.sort(a.ravel()).cumsum(),
    lambda xp, a: a @ a.T,
    lambda xp, a: xp.fft.rfft2(a),
    lambda xp, a: xp.linalg.solve(a, a[0]),
    lambda xp, a: xp.linalg.eigvalsh(a + a.T),
    lambda xp, a: xp.linalg.svd(a)[1],
):
    np.testing.assert_allclose(compute(cp, device).get(), compute(np, host), atol=1e-9)

sparse = scipy.sparse.csr_matrix(host * (host > 1))
np.testing.assert_allclose((cupyx.scipy.sparse.csr_matrix(sparse) @ device).get(), sparse @ host, atol=1e-9)

for generator in (cp.random.RandomState(0), cp.random.default_rng(0)):
    assert abs(float(generator.standard_normal(4096).std()) - 1) < 0.1
