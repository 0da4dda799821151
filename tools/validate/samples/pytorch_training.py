"""Train a small transformer, solve a system, and run a Triton kernel. Each is compared with PyTorch's CPU device."""

import copy

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def row_sums(source, target, columns: tl.constexpr):
    row = tl.program_id(0)
    tl.store(target + row, tl.sum(tl.load(source + row * columns + tl.arange(0, columns))))


def losses(model, tokens, device):
    model, tokens = copy.deepcopy(model).to(device), tokens.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    found = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens)[:, -1], tokens[:, 0])
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return torch.tensor(found)


torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, activation="gelu", batch_first=True)
task = nn.Sequential(nn.Embedding(50, 32), layer, nn.Linear(32, 50)), torch.randint(50, (8, 16))
expected = losses(*task, "cpu")
assert expected[-1] < expected[0] - 0.1
torch.testing.assert_close(losses(*task, "cuda"), expected, rtol=2e-3, atol=0)

matrix = torch.randn(16, 16) + 8 * torch.eye(16)
for function in torch.linalg.inv, torch.linalg.svdvals, torch.linalg.eigvalsh, torch.fft.rfft:
    torch.testing.assert_close(function(matrix.cuda()).cpu(), function(matrix), rtol=1e-3, atol=1e-4)

sums = torch.empty(16, device="cuda")
row_sums[(16,)](matrix.cuda(), sums, 16)
torch.testing.assert_close(sums.cpu(), matrix.sum(1))
