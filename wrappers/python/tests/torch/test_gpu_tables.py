"""Tables that are sharded by row, on GPUs and beside them on the host."""

import pytest

import table_cases as cases
from gpu_jobs import gpu, on_gpus


@on_gpus
def test_a_table_steps_once_on_the_sum_of_its_micro_batches():
    cases.steps_once_on_the_sum(gpu())


@on_gpus
def test_a_tables_state_loads_on_other_layouts():
    cases.checkpoints_move(gpu())


@on_gpus
def test_tables_are_clipped_scaled_and_skipped_with_the_rest():
    cases.is_clipped_scaled_and_skipped(gpu())


@on_gpus
def test_bags_are_pooled_as_torch_pools_them():
    cases.pools_as_torch_does(gpu())


@on_gpus
def test_small_updates_reach_16_bit_rows():
    cases.small_updates_reach_16_bit_rows(gpu())


@on_gpus
def test_a_bad_id_is_an_error_on_every_rank_and_changes_nothing():
    cases.a_bad_id_is_everyones_error(gpu())


@on_gpus
def test_a_table_is_read_and_written_in_scopes():
    cases.is_read_and_written_in_scopes(gpu())


@on_gpus
def test_unusual_programs_follow_one_process():
    cases.unusual_programs(gpu())


@on_gpus
def test_a_table_comes_from_the_meta_device():
    with pytest.MonkeyPatch.context() as monkeypatch:
        cases.comes_from_the_meta_device(gpu(), monkeypatch)
