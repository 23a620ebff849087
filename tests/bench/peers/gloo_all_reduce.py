"""Times Gloo's all-reduce under mpirun: gloo_all_reduce.py BYTES REPEATS STORE_FILE."""

import os
import sys
import time

import torch
import torch.distributed as dist

WARM_UP = 2
count, repeats = int(sys.argv[1]) // 4, int(sys.argv[2])
rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))


def values(owner: int) -> torch.Tensor:
    """Random integers, whose sum is exact."""
    generator = torch.Generator().manual_seed(owner)
    return torch.randint(1 << 16, (count,), generator=generator, dtype=torch.float32)


torch.set_num_threads(1)
dist.init_process_group("gloo", f"file://{sys.argv[3]}", rank=rank, world_size=ranks)
source = values(rank)
buffer = torch.empty_like(source)
seconds = []
for _ in range(WARM_UP + repeats):
    buffer.copy_(source)
    dist.barrier()
    start = time.perf_counter()
    dist.all_reduce(buffer)
    seconds.append(time.perf_counter() - start)
for other in set(range(ranks)) - {rank}:
    source += values(other)
if not torch.equal(buffer, source):
    sys.exit("Gloo's sum is wrong")
dist.destroy_process_group()
if rank == 0:
    print("seconds:", *seconds[WARM_UP:])
