"""An extension, a pretrained model, Triton, and PyTorch's other uses of CUDA. Nothing here knows of warplens."""

import os
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from torch.utils.cpp_extension import load_inline

CUBE = """
template <class T> __global__ void cube_kernel(const T* x, const T* gradient, T* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = gradient ? 3 * x[i] * x[i] * gradient[i] : x[i] * x[i] * x[i];
}
torch::Tensor cube(torch::Tensor x, std::optional<torch::Tensor> gradient) {
  auto y = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "cube", [&] {
    const scalar_t* given = gradient ? gradient->data_ptr<scalar_t>() : nullptr;
    cube_kernel<<<(x.numel() + 63) / 64, 64>>>(x.data_ptr<scalar_t>(), given, y.data_ptr<scalar_t>(), x.numel());
  });
  return y;
}"""


def test_an_extension_passes_gradcheck():
    declaration = "torch::Tensor cube(torch::Tensor x, std::optional<torch::Tensor> gradient);"
    extension = load_inline("cube", declaration, CUBE, functions="cube")

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return extension.cube(x, None)

        @staticmethod
        def backward(context, gradient):
            return extension.cube(*context.saved_tensors, gradient.contiguous())

    assert torch.autograd.gradcheck(Cube.apply, torch.randn(70, dtype=torch.double, device="cuda", requires_grad=True))


def test_distilgpt2_says_what_it_says_on_the_cpu():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    prompt = AutoTokenizer.from_pretrained("distilbert/distilgpt2")("The history of the bicycle", return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    on_cpu, on_gpu = (
        model.to(device).generate(**prompt.to(device), min_new_tokens=20, max_new_tokens=20, do_sample=False).tolist()
        for device in ("cpu", "cuda")
    )
    assert on_gpu == on_cpu and len(on_cpu[0]) == prompt.input_ids.shape[1] + 20


@triton.autotune([triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in ((64, 1), (256, 4))], key=["n"])
@triton.jit
def add(x, y, total, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(total + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


def test_triton_tunes_and_measures():
    x, y, total = torch.randn(3, 1000, device="cuda")

    def launch():
        add[lambda chosen: (triton.cdiv(1000, chosen["BLOCK"]),)](x, y, total, 1000)

    launch()
    assert torch.equal(total, x + y) and add.best_config in add.configs
    assert triton.testing.do_bench(launch) > 0


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_other_allocators(allocator):
    script = """
import torch
parts = [torch.full((3 << 20,), i, device="cuda") for i in range(4)]
del parts[1]
torch.cuda.empty_cache()
print([int(part[-1]) for part in [*parts, parts[1] + parts[2]]])"""
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": allocator}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "[0, 2, 3, 5]\n"


def test_a_compiled_function_replays_its_graph_under_the_checkers_allocator():
    script = """
import torch
twice = torch.compile(lambda x: x * 2 + 1, mode="reduce-overhead")
print([int(twice(torch.full((8,), i, device="cuda"))[0]) for i in range(4)])"""
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "[1, 3, 5, 7]\n"


def double(queue, done):
    queue.get().mul_(2)
    torch.cuda.synchronize()
    done.set()


def test_a_tensor_is_shared_with_another_process():
    spawning = torch.multiprocessing.get_context("spawn")
    queue, done = spawning.Queue(), spawning.Event()
    child = spawning.Process(target=double, args=(queue, done))
    child.start()
    tensor = torch.arange(5.0, device="cuda")
    queue.put(tensor)
    child.join()
    assert done.is_set() and tensor.tolist() == [0, 2, 4, 6, 8]


def test_workers_load_data_after_cuda_has_started():
    total = torch.zeros((), device="cuda")
    for (batch,) in torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(torch.arange(20.0)), 4, num_workers=2, pin_memory=True
    ):
        total += batch.cuda(non_blocking=True).sum()
    assert total.item() == 190


def test_two_devices():
    x = torch.arange(6.0, device="cuda:0")
    assert (x.to("cuda:1") * 2).to("cuda:0").sub(x).tolist() == list(range(6))


def test_products_of_small_types():
    a, b = torch.randn(2, 32, 32, device="cuda")
    small = [matrix.to(torch.float8_e4m3fn) for matrix in (a, b)]
    scale = torch.tensor(0.5, device="cuda")
    found = torch._scaled_mm(small[0], small[1].t(), scale, scale, out_dtype=torch.float32)
    exact = small[0].cpu().float() @ small[1].cpu().float().t() / 4
    torch.testing.assert_close(found.cpu(), exact, atol=3e-3, rtol=0)  # Hopper adds fp8 products with fewer bits.
    a, b = torch.randint(-100, 100, (2, 32, 32), dtype=torch.int8)
    assert torch.equal(torch._int_mm(a.cuda(), b.cuda()).cpu(), a.int() @ b.int())
