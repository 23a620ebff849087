"""DeepSpeed configurations as people write them. The worked values are DeepSpeed's own."""

import pytest
import torch

from gradwire import ArgumentError, DivergedError, UnsupportedError
from gradwire._frameworks.config import Config
from gradwire._frameworks.loss_scaler import LossScaler
from gradwire._frameworks.optimizers import make_optimizer, make_scheduler

UNTIDY = """{
    // for the large model
    "_comment": "anything",
    "Train_Batch_Size": 6.4e1, /* all ranks */
    "train_micro_batch_size_per_gpu": "8",
    "gradient_accumulation_steps": "AUTO",
    "bfloat16": {"enabled": "true",},
    "fp16": {"enabled": "auto", "loss_scale": 0},
    "data_types": {"grad_accum_dtype": null},
    "tensor_parallel": {"autotp_size": 1},
    "amp": {"enabled": false, "opt_level": "O1"},
    "zero_optimization": {
        "stage": "3", "cpu_offload": true, "reduce_bucket_size": 5e8,
        "offload_param": {"device": "None", "pin_memory": true},
        "stage3_gather_fp16_weights_on_model_save": "auto", "zero_quantized_weights": false,
    },
    "steps_per_print": 1e5,
}"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_an_untidy_file_is_read(tmp_path, encoding, newline):
    (path := tmp_path / "ds config é.json").write_text(UNTIDY, encoding, newline=newline)
    config = Config(path)
    assert (config.stage, config.batch_sizes(2)) == (3, (64, 8, 4))
    assert config.reconcile_precision(None) == "bf16"
    assert config["zero_optimization.offload_optimizer.device"] == "cpu"
    assert config["zero_optimization.offload_param.device"] == "none"
    assert config["gradient_clipping"] == 1.0
    assert Config({"zero_optimization": True}).stage == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"gradient_cliping": 1}', 'did you mean "gradient_clipping"'),
        ('{"stage": 2}', 'did you mean "zero_optimization.stage"'),
        ('{"optimizer": {"scheduler": {}}}', 'unknown key "optimizer.scheduler"'),
        ('{"fp16": {}, "FP16": {}}', '"FP16" twice'),
        ('{"train_batch_size": 1.5}', "must be a whole number"),
        ('{"gradient_clipping": -1}', "cannot be negative"),
        ('{"fp16": true}', "must be a section"),
        ('{"fp16": {"enabled": true}, "bf16": {"enabled": true}}', "both fp16 and bf16"),
        ('{"optimizer": {"params": {"lr": 1}}}', 'lacks "optimizer.type"'),
        ('{"fp16": {', "cannot read"),
        ("[]", "a dict or a file"),
        (" " * (1 << 21), "larger than 1 MiB"),
    ],
    ids=lambda each: each[:30],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    (path := tmp_path / "ds.json").write_text(text)
    with pytest.raises(ArgumentError, match=cause):
        Config(path)


@pytest.mark.parametrize(
    ("source", "key"),
    [
        ({"zero_optimization": {"stage": 4}}, "stage"),
        ({"zero_optimization": {"offload_param": {"device": "nvme"}}}, "offload_param.device"),
        ({"zero_optimization": {"zero_quantized_weights": True}}, "zero_quantized_weights"),
        ({"tensor_parallel": {"autotp_size": 2}}, "autotp_size"),
        ({"gradient_allreduce_op": "sum"}, "gradient_allreduce_op"),
        ({"elasticity": {"enabled": True}}, "elasticity"),
        ({"sparse_attention": {"mode": "fixed"}}, "sparse_attention"),
        ({"optimizer": {"type": "OneBitLamb"}}, "optimizer.type"),
        ({"optimizer": {"type": "Adam", "params": {"bias_correction": False}}}, "bias_correction"),
    ],
)
def test_what_would_change_results_is_refused_by_name(source, key):
    with pytest.raises(UnsupportedError, match=key):
        make_optimizer(Config(source), [torch.zeros(1)], {}, [])


def sizes(total, micro, steps):
    names = "train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"
    return Config(dict(zip(names, (total, micro, steps), strict=True))).batch_sizes(2)


def test_two_batch_sizes_give_the_third():
    assert sizes(24, 4, None) == sizes(24, None, 3) == sizes("auto", 4, 3) == (24, 4, 3)
    assert sizes(8, None, None) == sizes(None, 4, None) == (8, 4, 1)
    for wrong in ((20, 4, None), (24, 4, 2), (0, None, None), (None, "auto", 2), (8, 4, 0)):
        with pytest.raises(ArgumentError, match="train_batch_size"):
            sizes(*wrong)


@pytest.mark.parametrize(
    ("kind", "params", "stock", "decay"),
    [
        ("Adam", {"weight_decay": 0.1}, torch.optim.AdamW, 0.1),
        ("adam", {"weight_decay": 0.1, "adam_w_mode": False}, torch.optim.Adam, 0.1),
        ("ADAMW", {"weight_decay": "0.1", "adam_w_mode": False}, torch.optim.AdamW, 0.1),
        ("AdamW", {}, torch.optim.AdamW, 0),
        ("AdamW", {"torch_adam": True}, torch.optim.AdamW, 0.01),
        ("sgd", {"weight_decay": 0.1}, torch.optim.SGD, 0.1),
    ],
)
def test_an_optimizer_has_deepspeeds_meaning(kind, params, stock, decay):
    ours, theirs = (torch.tensor([1.0, -2.0], requires_grad=True) for _ in range(2))
    config = Config({"optimizer": {"type": kind, "params": {"lr": "1e-1", **params}}})
    for each in make_optimizer(config, [ours], {}, []), stock([theirs], 0.1, weight_decay=decay):
        for gradient in (0.5, -3):
            each.param_groups[0]["params"][0].grad = torch.full((2,), float(gradient))
            each.step()
    torch.testing.assert_close(ours, theirs)


HIGH, SHORT = {"warmup_max_lr": 0.001}, {"warmup_num_steps": 10, "total_num_steps": 1.1e2}


@pytest.mark.parametrize(
    ("kind", "params", "rates"),
    [
        ("WarmupLR", {"warmup_num_steps": 100}, {0: 0, 1: 0, 5: 3.49485e-4, 100: 0.001}),
        (
            "warmuplr",
            {**HIGH, "warmup_num_steps": 100, "warmup_type": "linear", "warmup_min_lr": "auto"},
            {5: 4e-5, 100: 9.9e-4, 101: 0.001},
        ),
        ("WarmupDecayLR", {**HIGH, **SHORT}, {5: 6.9897e-4, 61: 5e-4, 110: 1e-5, 111: 0}),
        (
            "WarmupCosineLR",
            {**SHORT, "warmup_min_ratio": 0.1},
            {0: 0, 1: 1e-4, 5: 7.29073e-4, 60: 5.0005e-4, 110: 1e-7},
        ),
        ("StepLR", {"step_size": 2, "gamma": 0.5}, {1: 0.001, 2: 5e-4}),
    ],
)
def test_a_scheduler_has_deepspeeds_rates(kind, params, rates):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.001)
    config = Config({"scheduler": {"type": kind, "params": params}})
    scheduler, found = make_scheduler(config, optimizer, {}), []
    for _ in range(max(rates) + 1):
        found.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    assert {at: found[at] for at in rates} == pytest.approx(rates, rel=1e-5)


def test_the_loss_scale_has_deepspeeds_hysteresis():
    fp16 = {"initial_scale_power": 2, "loss_scale_window": 2, "hysteresis": 2}
    scaler, found = LossScaler.of(Config({"fp16": fp16})), []
    for outcome in "xx" + "....." + "xxxx":
        scaler.update(overflowed=outcome == "x")
        found.append(scaler.scale)
    assert found == [4, 2, 2, 2, 4, 4, 8, 8, 4, 2, 1]
    with pytest.raises(DivergedError, match="lowest loss scale"):
        scaler.update(overflowed=True)


def test_muon_leaves_embeddings_of_any_name_and_keeps_its_two_rates():
    net = torch.nn.ModuleDict(
        {"wte": torch.nn.Embedding(4, 4), "body": torch.nn.Linear(4, 4, False)}
    )
    config = Config(
        {
            "optimizer": {"type": "Muon", "params": {"muon_lr": 0.02, "adam_lr": 3e-4}},
            "scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": "auto"}},
        }
    )
    optimizer = make_optimizer(config, net.parameters(), {}, [net])
    make_scheduler(config, optimizer, {"warmup_max_lr": (1e-3, "learning_rate")}).step(2000)
    found = [(*each["params"], each["lr"]) for each in optimizer.param_groups]
    assert found == [(net.body.weight, 0.02), (net.wte.weight, 3e-4)]
