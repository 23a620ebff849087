"""A table that is sharded by row, of which each format from 2 on keeps a checkpoint.

To add one: GRADWIRE_TRANSPORT=ucx gradwire run -n 3 python table_specimen.py checkpoints/VERSION
"""

import sys
from pathlib import Path

import numpy as np

import gradwire

GRADIENT = np.arange(40.0).reshape(20, 2)
WEIGHTS, SUMS = 100 + GRADIENT, (GRADIENT**2).mean(1)


def checkpoint_of(parameters, optimizer):
    optimizer.add_group("rowwise_adagrad", learning_rate=0)
    checkpoint = gradwire.Checkpoint()
    checkpoint.add_parameters(parameters)
    checkpoint.add_optimizer(optimizer, prefix="optimizer.")
    return checkpoint


def write(folder):
    sharding, parameters = gradwire.Sharding(), gradwire.Parameters()
    table = sharding.add_table("table", WEIGHTS.shape, "float64")
    sharding.commit()
    sharding.write_rows(table, 0, WEIGHTS)
    parameters.add_sharded("table", sharding, table)
    parameters.commit()
    accumulator = gradwire.Accumulator(parameters)
    checkpoint = checkpoint_of(parameters, optimizer := gradwire.Optimizer(parameters, shard=True))
    accumulator.add("table", gradwire.Tensor.from_rows(np.arange(20), GRADIENT, 20))
    accumulator.finish()
    optimizer.step()
    checkpoint.save(folder / "table")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
