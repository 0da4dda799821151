"""Ordinary training code on "cuda", compared with the same on the CPU. Nothing here knows of warplens."""

import copy
import itertools
import os
import statistics

import pytest
import torch
from torch import nn
from torch.nn import functional


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(50, 32)
        self.layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, activation="gelu", batch_first=True)
        self.head = nn.Linear(32, 50)

    def forward(self, tokens):
        return self.head(self.layer(self.tokens(tokens))[:, -1])


def convolutional():
    first = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, nn.Conv2d(8, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 50))


@pytest.fixture(params=["transformer", "convolutional"])
def task(request):
    torch.manual_seed(0)
    labels = torch.randint(50, (8,))
    if request.param == "transformer":
        return Transformer(), torch.randint(50, (8, 16)), labels
    return convolutional(), torch.randn(8, 3, 12, 12), labels


def placed(task, device):
    return [copy.deepcopy(part).to(device) for part in task]


def losses(model, inputs, labels, steps=6, precision=None):
    device = inputs.device.type
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    scaler = torch.amp.GradScaler(device, init_scale=256, enabled=precision == torch.float16)
    found = []
    for _ in range(steps):
        optimizer.zero_grad()
        with torch.autocast(device, precision, enabled=precision is not None):
            loss = functional.cross_entropy(model(inputs), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        found.append(loss.item())
    return found


def assert_like_the_cpu(found, task, tolerance):
    expected = losses(*placed(task, "cpu"), steps=len(found))
    assert expected[-1] < expected[0] - 0.1
    assert found == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(("precision", "tolerance"), [(None, 2e-3), (torch.float16, 2e-2), (torch.bfloat16, 5e-2)])
def test_precision(task, precision, tolerance):
    assert_like_the_cpu(losses(*placed(task, "cuda"), precision=precision), task, tolerance)


def test_streams(task):
    model = copy.deepcopy(task[0]).cuda()
    copying, working = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(copying):
        batch = [part.pin_memory().to("cuda", non_blocking=True) for part in task[1:]]
    working.wait_stream(copying)
    working.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(working):
        assert_like_the_cpu(losses(model, *batch), task, 2e-3)


def test_graphs(task):
    model, inputs, labels = placed(task, "cuda")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, capturable=True)

    def step():
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return loss

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        found = [step().item() for _ in range(2)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()
    for _ in range(4):
        graph.replay()
        found.append(loss.item())
    assert_like_the_cpu(found, task, 2e-3)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compile(task, mode):
    model, *batch = placed(task, "cuda")
    torch.compiler.reset()
    assert_like_the_cpu(losses(torch.compile(model, mode=mode), *batch), task, 2e-3)


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_memory_does_not_grow():
    """A leak shows in every thousand steps. A kernel that becomes hot is compiled, which takes memory only once."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 50)).cuda()
    batch = torch.randn(8, 16, device="cuda"), torch.randint(50, (8,), device="cuda")
    sizes = []
    for _ in range(8):
        losses(model, *batch, steps=1000)
        sizes.append(resident_bytes())
    print("megabytes after each 1,000 steps:", [round(size / 1e6, 1) for size in sizes])
    assert statistics.median(after - before for before, after in itertools.pairwise(sizes)) < 5e5
