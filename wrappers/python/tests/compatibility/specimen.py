"""A model with every rule, type and kind of state, of which each format keeps a checkpoint.

To add one for a new format: gradwire run -n 2 python specimen.py checkpoints/VERSION
"""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np

import gradwire

ADAM = ["exp_avg", "exp_avg_sq"]
# By name: shape, type, rule, hyperparameters, and the state that these give.
PARAMETERS = {
    "long": ([1100], "float16", "sgd", {"momentum": 0.5}, ["master", "momentum_buffer"]),
    "adam": ([2, 3], "float64", "adam", {"amsgrad": True}, [*ADAM, "max_exp_avg_sq"]),
    "adamw": ([5], "bfloat16", "adamw", {"weight_decay": 0.3}, ["master", *ADAM]),
    "scalar": ([], "float32", "lion", {"maximize": True}, ["exp_avg"]),
    "adagrad é": ([3], "float32", "adagrad", {"learning_rate_decay": 0.1}, ["sum"]),
    "table": ([6, 2], "float32", "sparse_adam", {"beta2": 0.9}, ADAM),
    "rows": ([5, 3], "float32", "rowwise_adagrad", {"initial_accumulator": 2.0}, ["sum"]),
}
TABLES = ["table", "rows"]


def narrowed(values, dtype):
    if dtype != "bfloat16":
        return gradwire.Tensor(np.array(values, dtype))
    bits = np.array(values, np.float32).view(np.uint32) >> 16
    return gradwire.Tensor(bits.astype(np.uint16)).view(dtype)


def bits_of(tensor):
    return (tensor.view("uint16") if tensor.dtype == "bfloat16" else tensor).numpy()


class Specimen:
    def __init__(self, shard=False, group=None, version=2):
        self.weights = {name: narrowed(np.ones(p[0]), p[1]) for name, p in PARAMETERS.items()}
        self.columns = np.zeros((2, 3), np.int32, order="F")
        parameters = gradwire.Parameters(self.weights, sparse=TABLES, group=group)
        self.reducer = gradwire.Reducer(parameters)
        self.optimizer = gradwire.Optimizer(
            parameters, shard=shard, loss_scale=4, dynamic_loss_scale=True
        )
        for name, (_, _, rule, values, _) in PARAMETERS.items():
            self.optimizer.add_group(rule, [name], **values)
        self.checkpoint = gradwire.Checkpoint(group)
        self.checkpoint.add_parameters(parameters, prefix="model.")
        self.checkpoint.add_optimizer(self.optimizer, prefix="optimizer.")
        self.checkpoint.add_tensor("columns", self.columns)
        self.idle = None
        if version >= 2:  # which stores a tied tensor once, and no state that never stepped
            self.checkpoint.add_tensor("tied", self.columns)
            frozen = gradwire.Parameters({"frozen": np.ones(2, np.float32)}, group=group)
            self.idle = gradwire.Optimizer(frozen)
            self.idle.add_group("adagrad", initial_accumulator=3.0)
            self.checkpoint.add_optimizer(self.idle, prefix="idle.")

    def train(self):
        random = np.random.default_rng(0)
        for step in range(4):
            gradients = {}
            for name, (shape, dtype, *_) in PARAMETERS.items():
                values = random.normal(size=shape) * (np.inf if step == 1 else 1)
                gradients[name] = narrowed(values, dtype)
                if name in TABLES:
                    rows = np.array(values[:2], dtype)
                    gradients[name] = gradwire.Tensor.from_rows(np.array([4, step]), rows, shape[0])
            self.reducer.submit(gradients | ({"adam": None} if step == 0 else {}))
            self.reducer.finish()
            self.optimizer.step()
        for group in range(len(PARAMETERS)):
            self.optimizer.set_hyperparameters(group, learning_rate=1 / (group + 3))
        self.columns[:] = np.arange(6).reshape(2, 3)
        self.checkpoint.set_value("note", 'époque "4"\n')

    def arrays(self):
        found = {"columns": self.columns}
        if self.idle:
            found["frozen:sum"] = self.idle.state("frozen", "sum").numpy()
        for name, (*_, states) in PARAMETERS.items():
            found[name] = bits_of(self.weights[name])
            found |= {f"{name}:{s}": self.optimizer.state(name, s).numpy() for s in states}
        return found

    def settings(self):
        report = dataclasses.asdict(self.optimizer.report)
        return {
            "note": self.checkpoint.value("note"),
            "scaler": [report[key] for key in ("loss_scale", "steps_since_growth")],
            "steps": [self.optimizer.steps(name) for name in PARAMETERS],
            "groups": [self.optimizer.hyperparameters(group) for group in range(len(PARAMETERS))],
        }


def load_and_save(source, target, version):
    checkpoint = Specimen(shard=True, version=version).checkpoint
    checkpoint.load(source)
    checkpoint.save(target)


def write(folder):
    """What the checkpoint must hold comes from a twin that is neither sharded nor saved."""
    sharded, twin = Specimen(shard=True), Specimen()
    sharded.train()
    twin.train()
    folder.mkdir(parents=True, exist_ok=True)
    sharded.checkpoint.save(folder / "saved")
    if gradwire.default_context().rank == 0:
        np.savez_compressed(folder / "arrays.npz", **twin.arrays())
        (folder / "settings.json").write_text(json.dumps(twin.settings()) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
