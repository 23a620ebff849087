"""The Python rank of a job in several languages. rank.c says what it does."""

import math
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import gradwire

SHAPES = {"table": (16, 4), "weight": (3, 4), "bias": (3,)}
STEPS, STEPS_ALONE = 8, 3


def positions(shape: tuple[int, ...]) -> NDArray[np.int64]:
    return np.arange(math.prod(shape)).reshape(shape)


def gradient(weights: NDArray[np.float32], step: int, rank: int) -> NDArray[np.float32]:
    target = ((5 * step + 3 * rank + positions(weights.shape)) % 11 - 5) / 8
    return weights - target.astype(np.float32)


class Trainer:
    def __init__(self, group: gradwire.Group, rank: int) -> None:
        self.weights = {
            name: ((positions(shape) % 7 - 3 + rank) / 4).astype(np.float32)
            for name, shape in SHAPES.items()
        }
        parameters = gradwire.Parameters(self.weights, sparse=["table"], group=group)
        parameters.broadcast()
        self.reducer = gradwire.Reducer(parameters)
        self.optimizer = gradwire.Optimizer(parameters)
        self.optimizer.add_group("adamw", learning_rate=0.05)
        self.checkpoint = gradwire.Checkpoint(group)
        self.checkpoint.add_parameters(parameters)
        self.checkpoint.add_optimizer(self.optimizer)

    def train(self, step: int, rank: int) -> None:
        table, weight, bias = self.weights.values()
        rows = np.array([step + rank, 3 * step + 2 * rank, step + rank]) % len(table)
        values = gradient(table[rows], step, rank)
        self.reducer.submit(
            [
                gradwire.Tensor.from_rows(rows, values, len(table)),
                gradient(weight, step, rank),
                None if (step + rank) % 3 == 0 else gradient(bias, step, rank),
            ]
        )
        self.reducer.finish()
        self.optimizer.step()

    def dump(self, path: Path) -> None:
        path.write_bytes(b"".join(each.tobytes() for each in self.weights.values()))


def main(folder: Path) -> None:
    world = gradwire.default_context().world
    rank = world.rank

    trainer = Trainer(world, rank)
    for step in range(STEPS):
        trainer.train(step, rank)
    trainer.dump(folder / f"trained.{rank}")

    alone = world.split(rank)
    assert alone is not None
    trainer = Trainer(alone, rank)
    for step in range(STEPS_ALONE):
        trainer.train(step, rank)
    trainer.checkpoint.set_value("steps", str(STEPS_ALONE))
    trainer.checkpoint.save(folder / f"checkpoint.{rank}")
    trainer.train(STEPS_ALONE, rank)
    trainer.dump(folder / f"continued.{rank}")
    world.barrier()

    for saver in range(world.size):
        trainer = Trainer(alone, rank)
        trainer.checkpoint.load(folder / f"checkpoint.{saver}")
        trainer.train(int(str(trainer.checkpoint.value("steps"))), saver)
        trainer.dump(folder / f"resumed.{saver}.{rank}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
