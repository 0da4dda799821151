"""Programs whose captured launches docs/accuracy.md reports on. On a GPU, and then anywhere:

warplens capture -o FOLDER -- python -m tools.validate.pytorch_programs.captured training|libraries|triton
python -m tools validate captures FOLDER
"""

import sys

import torch
import triton
import triton.language as tl
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.tools.tensor_descriptor import TensorDescriptor

from tools.benchmark.programs.triton_jobs import product, softmax
from tools.validate.pytorch_programs.test_training import Transformer, convolutional, losses

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
SIDE = 256
TILE = 64


def training():
    labels = torch.randint(50, (16,))
    for precision in (None, torch.bfloat16, torch.float16):
        losses(Transformer(), torch.randint(50, (16, 32)), labels, steps=2, precision=precision)
        losses(convolutional(), torch.randn(16, 3, 24, 24), labels, steps=2, precision=precision)


def products():
    a, b = torch.randn(2, SIDE, SIDE)
    for dtype in (*FLOATS, torch.complex64):
        a.to(dtype) @ b.to(dtype)
        a.to(dtype).T @ b.to(dtype)[0]
        a.to(dtype).view(16, 64, 64) @ b.to(dtype).view(16, 64, 64)
    torch._int_mm((9 * a).char(), (9 * b).char().T)
    one = torch.ones(())
    torch._scaled_mm(a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn).T, one, one, out_dtype=torch.bfloat16)
    torch.set_float32_matmul_precision("high")
    a @ b


def convolutions():
    for dtype in FLOATS:
        for layout in (torch.contiguous_format, torch.channels_last):
            images = torch.randn(4, 32, 16, 16, dtype=dtype).to(memory_format=layout).requires_grad_()
            weights = torch.randn(64, 32, 3, 3, dtype=dtype).to(memory_format=layout).requires_grad_()
            functional.conv2d(images, weights, padding=1).square().sum().backward()


def attention():
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION):
        inputs = torch.randn(3, 2, 2, 128, 64, dtype=torch.float16, requires_grad=True)
        with sdpa_kernel(backend):
            functional.scaled_dot_product_attention(*inputs, is_causal=True).square().sum().backward()


def libraries():
    products()
    convolutions()
    attention()
    a = torch.randn(96, 96)
    torch.fft.irfft2(torch.fft.rfft2(a))
    torch.fft.fft(torch.randn(4, 1000, dtype=torch.complex128))
    torch.linalg.cholesky(a @ a.T + 96 * torch.eye(96))
    torch.linalg.solve(a, a[0])
    torch.linalg.qr(a)
    sparse = a.relu().to_sparse_csr()
    sparse @ a
    sparse @ a[0]
    torch.randn(50_000).sort()
    a.topk(5)
    torch.compile(lambda x: functional.layer_norm(functional.gelu(x), (96,)).softmax(0))(a)


@triton.jit
def by_descriptors(out, a, b, SIDE: tl.constexpr, TILE: tl.constexpr):
    row = tl.program_id(0) * TILE
    column = tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, SIDE, TILE):
        total += tl.dot(a.load([row, start]), b.load([start, column]))
    out.store([row, column], total)


def triton_kernels():
    grid = SIDE // TILE, SIDE // TILE
    tensors = torch.zeros(SIDE, SIDE), *torch.randn(2, SIDE, SIDE, dtype=torch.float16)
    product[grid](*tensors, SIDE, TILE)
    tensors[0].zero_()
    by_descriptors[grid](*(TensorDescriptor.from_tensor(each, [TILE, TILE]) for each in tensors), SIDE, TILE)
    softmax[(SIDE,)](torch.zeros(SIDE, SIDE), tensors[0], SIDE)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    {"training": training, "libraries": libraries, "triton": triton_kernels}[sys.argv[1]]()
    torch.cuda.synchronize()
