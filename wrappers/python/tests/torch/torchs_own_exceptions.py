"""Those of torch's own distributed tests that are left out, or that run in another way."""


def _named(text):
    return [f"test_{name}" for name in text.split()]


_REASONS = {
    "SyncBatchNorm has kernels only for GPUs": """
        DistributedDataParallel_SyncBatchNorm
        DistributedDataParallel_SyncBatchNorm_2D_Input
        DistributedDataParallel_SyncBatchNorm_Channels_Last
        DistributedDataParallel_SyncBatchNorm_Diff_Input_Sizes_Running_Value
        DistributedDataParallel_SyncBatchNorm_Diff_Input_Sizes_gradient
        DistributedDataParallel_SyncBatchNorm_No_Affine
        DistributedDataParallel_SyncBatchNorm_Single_Input_Per_Process
        DistributedDataParallel_SyncBatchNorm_half
        ddp_inference
        ddp_sync_bn_training_vs_eval
        ddp_uneven_inputs_stop_iteration_sync_bn
        sync_bn_logged
    """,
    "it needs a GPU's streams or events": """
        DistributedDataParallel_non_default_stream
        ddp_apply_optim_in_backward
        ddp_apply_optim_in_backward_grad_as_bucket_view_false
        ddp_apply_optim_in_backward_ignored_params
        ddp_native_mixed_precision_grad_as_bucket_view_no_set_grad_none
        ddp_native_mixed_precision_grad_as_bucket_view_set_grad_to_none
        ddp_native_mixed_precision_no_grad_as_bucket_view_no_set_grad_none
        ddp_native_mixed_precision_no_grad_as_bucket_view_set_grad_to_none
    """,
    "it checks the number of a GPU": "ddp_device ddp_logging_data_gpu",
    "it tests NCCL's options or trace": "nccl_high_priority_stream ddp_profiling_execution_trace",
    "backward() must return before its all_reduce ends, as only on a GPU": "ddp_has_finalized",
    "torch has turned it off on Linux, and Gloo fails it too": "DistributedDataParallel",
    "it needs torchvision, and communicates nothing": "SyncBatchNorm_process_group",
}
LEFT_OUT = {name: reason for reason, names in _REASONS.items() for name in _named(names)}

#: These expect Gloo's or NCCL's words in an error. Only its type is checked.
REWORDED = _named("""
    barrier_timeout_arg
    barrier_timeout_full_group
    barrier_timeout_global
    barrier_timeout_group
    monitored_barrier_allreduce_hang
    monitored_barrier_allreduce_hang_wait_all_ranks
    monitored_barrier_failure_order
    monitored_barrier_gloo
    monitored_barrier_gloo_rank_0_timeout
    monitored_barrier_gloo_subgroup
    monitored_barrier_wait_all_ranks
""")

#: These make their model only for a backend whose name they know.
AS_GLOO = _named("""
    accumulate_gradients_no_sync
    accumulate_gradients_no_sync_allreduce_hook
    accumulate_gradients_no_sync_allreduce_with_then_hook
    accumulate_gradients_no_sync_grad_is_view
""")

#: The others run on three.
ON_FOUR_RANKS = _named("""
    3_level_hierarchical_model_averager
    new_subgroups
    new_subgroups_by_enumeration
    new_subgroups_overlap_not_allowed
    new_subgroups_with_group_param
    new_subgroups_world_size_not_divisible_by_group_size
    post_localSGD_optimizer_parity_with_hierarchical_sgd
    post_localSGD_optimizer_parity_with_hierarchical_sgd_grad_is_view
""")
