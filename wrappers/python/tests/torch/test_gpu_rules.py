"""8-bit state and Muon on GPUs, and offloaded."""

import rule_cases as cases
from gpu_jobs import gpu, on_gpus
from gpus import SIMULATED


@on_gpus
def test_8_bit_state_has_the_hosts_bits():
    cases.eight_bits_do_not_depend_on_the_layout(gpu())


@on_gpus
def test_checkpoints_convert_between_8_and_32_bits():
    cases.checkpoints_convert(gpu())


@on_gpus
def test_muon_follows_one_process():
    """A real GPU multiplies in TF32."""
    cases.muon_follows_one_process(gpu(), **{} if SIMULATED else {"within": 1e-3})
