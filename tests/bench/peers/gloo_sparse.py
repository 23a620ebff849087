"""Times Gloo's sparse all-reduce: gloo_sparse.py IDS_FILE ROWS WIDTH IDS REPEATS STORE_FILE."""

import os
import sys
import time

import torch
import torch.distributed as dist

WARM_UP = 2
ROWS, WIDTH, IDS, REPEATS = map(int, sys.argv[2:6])
rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
torch.set_num_threads(1)
torch.manual_seed(0)
dist.init_process_group("gloo", f"file://{sys.argv[6]}", rank=rank, world_size=ranks)
ids = torch.from_file(sys.argv[1], size=ranks * IDS, dtype=torch.int64).view(ranks, 1, IDS)
values = torch.randint(16, (ranks, IDS, WIDTH), dtype=torch.float32)
seconds = []
for _ in range(WARM_UP + REPEATS):
    gradient = torch.sparse_coo_tensor(ids[rank].clone(), values[rank].clone(), (ROWS, WIDTH))
    dist.barrier()
    start = time.perf_counter()
    dist.all_reduce(gradient)
    seconds.append(time.perf_counter() - start)
expected = torch.zeros(ROWS, WIDTH).index_add_(0, ids.flatten(), values.flatten(0, 1))
if not torch.equal(gradient.to_dense(), expected):
    sys.exit("Gloo's sum is wrong")
dist.destroy_process_group()
if rank == 0:
    print("seconds:", *seconds[WARM_UP:])
