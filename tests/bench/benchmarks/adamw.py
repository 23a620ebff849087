"""AdamW on 64 Mi fp32 parameters with two threads."""

from functools import partial

from harness import HERE, Case, Contender, built, deepspeed_python, peer_tool, probe, samples

PARAMETERS, REPEATS = 64 << 20, 10


def ours() -> list[float]:
    return samples(built("tests/bench/adamw"), PARAMETERS, REPEATS)


def peer(kind: str) -> list[float]:
    python = deepspeed_python() if kind == "deepspeed" else peer_tool("python")
    return samples(python, HERE / "peers/torch_adamw.py", kind, PARAMETERS, REPEATS)


def cases(quick: bool) -> list[Case]:
    kinds = {"torch": "fused"} if quick else {"torch": "fused", "DeepSpeed": "deepspeed"}
    peers: dict[str, dict[str, Contender]] = {
        name: {"cpu": partial(peer, kind)} for name, kind in kinds.items()
    }
    peers["probe"] = {"loop": partial(probe, "adamw", PARAMETERS, REPEATS)}
    return [Case("adamw_fp32", ours, peers, dict.fromkeys(kinds, 1.0) | {"probe": 0.952})]
