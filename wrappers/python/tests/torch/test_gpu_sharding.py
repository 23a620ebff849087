"""FullyShardedDataParallel on GPUs."""

import gathering_cases as cases
from gpu_jobs import gpu, on_gpus


@on_gpus
def test_ranks_that_use_other_weights_of_one_unit_get_their_own_gradients():
    cases.other_weights_of_one_unit(gpu())


@on_gpus
def test_ranks_that_take_other_paths_are_right_or_are_told_both_modules():
    cases.other_paths_are_right_or_named(gpu())


@on_gpus
def test_a_model_on_the_meta_device_stays_tied():
    cases.from_the_meta_device(gpu())


@on_gpus
def test_frozen_weights_are_recomputed_and_saved():
    cases.frozen_weights_are_recomputed_and_saved(gpu())


@on_gpus
def test_a_weight_may_be_used_late_or_by_a_parent():
    cases.weights_are_used_late_or_by_a_parent(gpu())


@on_gpus
def test_reads_and_writes_are_right_or_named_errors():
    cases.reads_and_writes_are_right_or_named(gpu())


@on_gpus
def test_checkpoints_move_between_layouts():
    cases.checkpoints_move(gpu())


@on_gpus
def test_side_losses_penalties_and_stale_graphs_follow_one_process():
    cases.unusual_programs(gpu())
