"""Two ranks use torch.distributed's collectives, and train with DDP, both kinds of FSDP and `DataParallel`."""

import copy
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel


def collectives(rank):
    def own():
        return torch.tensor([1.0, 2.0], device="cuda") + 2 * rank

    def check(tensor, *values):
        assert tensor.flatten().tolist() == list(values), (tensor, values)

    reductions = {"SUM": (4, 6), "PRODUCT": (3, 8), "MIN": (1, 2), "MAX": (3, 4), "AVG": (2, 3)}
    for name, expected in reductions.items():
        dist.all_reduce(x := own(), getattr(dist.ReduceOp, name))
        check(x, *expected)
    dist.all_reduce(x := own(), dist._make_nccl_premul_sum(0.5))
    check(x, 2, 3)
    dist.broadcast(x := own(), 1)
    check(x, 3, 4)
    dist.reduce(x := own(), 0, async_op=True).wait()
    check(x, *[(4, 6), (3, 4)][rank])
    dist.all_gather_into_tensor(x := torch.empty(4, device="cuda"), own())
    check(x, 1, 2, 3, 4)
    dist.reduce_scatter_tensor(x := torch.empty(1, device="cuda"), own())
    check(x, 4 + 2 * rank)
    dist.all_to_all_single(x := own(), own())
    check(x, 1 + rank, 3 + rank)
    dist.gather(own(), parts := None if rank else [own(), own()])
    dist.scatter(x := own(), parts and parts[::-1])
    check(x, 3 - 2 * rank, 4 - 2 * rank)
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, own(), 1 - rank), dist.P2POp(dist.irecv, x, 1 - rank)]):
        work.wait()
    dist.recv(x, 0) if rank else dist.send(x, 1)
    check(x, 3, 4)
    dist.all_gather_object(objects := [None, None], {"rank": rank}, dist.new_group([0, 1]))
    assert objects == [{"rank": 0}, {"rank": 1}]
    dist.barrier()


def trained(model, batch):
    """Take two steps, and return the outputs after them."""
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return model(batch).detach().cpu()


def problem():
    """A model, a batch, and what the CPU makes of them."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.ReLU(), torch.nn.Linear(6, 2))
    batch = torch.randn(8, 4)
    return model, batch, trained(copy.deepcopy(model), batch)


def work(rank, folder):
    torch.cuda.set_device(rank)
    device = torch.device("cuda", rank)
    dist.init_process_group("nccl", f"file://{folder}/meeting", rank=rank, world_size=2, device_id=device)
    collectives(rank)
    model, batch, expected = problem()
    for wrap in DistributedDataParallel, FullyShardedDataParallel, fully_shard:
        found = trained(wrap(copy.deepcopy(model).cuda()), batch.chunk(2)[rank].cuda())
        torch.testing.assert_close(found, expected.chunk(2)[rank])
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (folder,), nprocs=2)
    model, batch, expected = problem()
    torch.testing.assert_close(trained(torch.nn.DataParallel(model.cuda()), batch.cuda()), expected)
