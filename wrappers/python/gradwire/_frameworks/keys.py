"""The keys of a DeepSpeed configuration, by their dotted paths in lower case."""

from typing import Any

ZERO = "zero_optimization"

#: Those that are honoured, with the type of each and DeepSpeed's default.
HONOURED: dict[str, tuple[type, Any]] = {
    "train_batch_size": (int, None),
    "train_micro_batch_size_per_gpu": (int, None),
    "gradient_accumulation_steps": (int, None),
    "gradient_clipping": (float, 1.0),
    "dataloader_drop_last": (bool, False),
    "communication_data_type": (str, None),
    "data_types.grad_accum_dtype": (str, None),
    "bf16.enabled": (bool, False),
    "fp16.enabled": (bool, False),
    "fp16.auto_cast": (bool, False),
    "fp16.loss_scale": (float, 0.0),
    "fp16.initial_scale_power": (int, 16),
    "fp16.loss_scale_window": (int, 1000),
    "fp16.hysteresis": (int, 2),
    "fp16.consecutive_hysteresis": (bool, False),
    "fp16.min_loss_scale": (float, 1.0),
    "optimizer.type": (str, None),
    "optimizer.params": (dict, None),
    "scheduler.type": (str, None),
    "scheduler.params": (dict, None),
    f"{ZERO}.stage": (int, 0),
    f"{ZERO}.offload_optimizer.device": (str, "none"),
    f"{ZERO}.offload_param.device": (str, "none"),
    f"{ZERO}.mics_shard_size": (int, -1),
}

#: Those that change results in a way that Gradwire does not offer, with the value that does not.
REFUSED: dict[str, Any] = {
    "gradient_allreduce_op": "mean",
    "managed_gradient_accumulation": True,
    "bf16.check_grad_overflow": True,
    "bf16.bf16_master_weights_and_grads": False,
    "bf16.bf16_optimizer_states": False,
    "fp16.fp16_master_weights_and_grads": False,
    "data_types.param_dtype": None,
    "data_types.buffer_dtype": None,
    "data_types.keep_in_fp32_modules": "auto",
    "tensor_parallel.autotp_size": (0, 1),
    "tensor_parallel.tp.tp_size": 1,
    "sequence_parallel_size": 1,
    "sparse_attention": None,
    "compression_training": None,
    "quantize_training": None,
    "weight_quantization": None,
    f"{ZERO}.zenflow": None,
    f"{ZERO}.reflow": None,
    f"{ZERO}.zero_quantized_weights": False,
    f"{ZERO}.zero_quantized_nontrainable_weights": False,
    f"{ZERO}.zero_quantized_gradients": False,
    f"{ZERO}.zeropp_loco_param": None,
}
#: The same for whole sections, which do nothing unless they are "enabled".
REFUSED_IF_ENABLED = {
    *("amp", "torch_autocast", "elasticity", "curriculum_learning", "data_efficiency"),
    *("progressive_layer_drop", "eigenvalue", "hybrid_engine"),
}

_STAGE_3 = """prefetch_bucket_size param_persistence_threshold model_persistence_threshold
    max_live_parameters max_reuse_distance gather_16bit_weights_on_model_save
    gather_fp16_weights_on_model_save module_granularity_threshold use_all_reduce_for_fetch_params
    allgather_sequential""".split()
_ZERO_TUNING = """contiguous_gradients reduce_scatter reduce_bucket_size allgather_partitions
    use_multi_rank_bucket_allreduce allgather_bucket_size overlap_comm compute_grad_norm
    retain_gpu_grad_partition_until_step load_from_fp32_weights elastic_checkpoint sub_group_size
    cpu_offload_use_pin_memory ignore_unused_parameters legacy_stage1 round_robin_gradients
    parameter_alignment zero_hpz_partition_size memory_efficient_linear pipeline_loading_checkpoint
    override_module_apply log_trace_cache_warnings enable_sanity_checks leaf_module
    save_muon_momentum_buffer_in_memory mics_hierarchical_params_gather""".split()
_OFFLOAD_TUNING = """nvme_path buffer_count buffer_size max_in_cpu pin_memory pipeline_read
    pipeline_write fast_init ratio super_offload cpuadam_cores_perc""".split()

#: Those that only tune DeepSpeed's speed, memory or logs, with whatever is below them.
ACCEPTED = {
    *"""steps_per_print wall_clock_breakdown memory_breakdown dump_state log_level timers
    zero_allow_untested_optimizer zero_force_ds_cpu_optimizer prescale_gradients sparse_gradients
    gradient_predivide_factor disable_allgather disable_python_gc graph_harvesting
    activation_checkpointing flops_profiler comms_logger tensorboard wandb comet csv_monitor aio
    checkpoint nebula compile autotuning pipeline use_data_before_expert_parallelism
    seq_parallel_communication_data_type optimizer.legacy_fusion bf16.immediate_grad_update
    tensor_parallel.tp_overlap_comm""".split(),
    *(f"{ZERO}.{prefix}{name}" for prefix in ("", "stage3_") for name in _STAGE_3),
    *(f"{ZERO}.{name}" for name in _ZERO_TUNING),
    *(f"{ZERO}.offload_{of}.{name}" for of in ("optimizer", "param") for name in _OFFLOAD_TUNING),
}

#: Older flags, each with the key that it sets, and to what if it is true.
OLDER_FLAGS = {
    ZERO: (f"{ZERO}.stage", 1),
    f"{ZERO}.cpu_offload": (f"{ZERO}.offload_optimizer.device", "cpu"),
    f"{ZERO}.cpu_offload_param": (f"{ZERO}.offload_param.device", "cpu"),
    f"{ZERO}.cpu_offload_params": (f"{ZERO}.offload_param.device", "cpu"),
}

KNOWN = {*HONOURED, *REFUSED, *REFUSED_IF_ENABLED, *ACCEPTED, *OLDER_FLAGS}
SECTIONS = {key.rsplit(".", up)[0] for key in KNOWN for up in range(1, key.count(".") + 1)}
