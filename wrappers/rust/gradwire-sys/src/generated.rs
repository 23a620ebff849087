// Generated from api/gradwire.h by wrappers/generator/generate.py. Do not edit.

use core::ffi::{c_char, c_void};
use core::marker::{PhantomData, PhantomPinned};
use core::mem::offset_of;

/// The version of this header.
pub const GW_VERSION_MAJOR: i32 = 0;
/// The version of this header.
pub const GW_VERSION_MINOR: i32 = 2;
/// The version of this header.
pub const GW_VERSION_PATCH: i32 = 0;

/// dimensions of a tensor
pub const GW_MAX_DIMENSIONS: i32 = 16;
/// bytes in a name
pub const GW_MAX_NAME: i32 = 1023;
/// ranks in a context
pub const GW_MAX_RANKS: i32 = 4096;
/// entries in a message
pub const GW_MAX_MESSAGE_ENTRIES: i32 = 16384;
/// micro-batches times a rank's stages, in a schedule
pub const GW_MAX_FORWARD_PASSES: i32 = 1048576;

/// The result of a call, grouped by what the caller should do.
pub type gw_status = i32;
/// success
pub const GW_OK: gw_status = 0;
/// not finished yet: wait again
pub const GW_PENDING: gw_status = 1;
/// an argument or setting is wrong: fix the call
pub const GW_ERROR_ARGUMENT: gw_status = 2;
/// the call is out of order: fix the sequence
pub const GW_ERROR_STATE: gw_status = 3;
/// valid, but not something Gradwire does
pub const GW_ERROR_UNSUPPORTED: gw_status = 4;
/// a back end is missing: install it or ask for another
pub const GW_ERROR_UNAVAILABLE: gw_status = 5;
/// out of memory
pub const GW_ERROR_MEMORY: gw_status = 6;
/// the operating system or a back end refused
pub const GW_ERROR_SYSTEM: gw_status = 7;
/// ranks disagree: fix the program
pub const GW_ERROR_MISMATCH: gw_status = 8;
/// the deadline passed while waiting for a rank
pub const GW_ERROR_TIMEOUT: gw_status = 9;
/// a rank that was still needed has died or left
pub const GW_ERROR_PEER: gw_status = 10;
/// a rank aborted the group
pub const GW_ERROR_ABORTED: gw_status = 11;
/// too many steps in a row had gradients that were not finite
pub const GW_ERROR_DIVERGED: gw_status = 12;
/// a checkpoint or a message is damaged, or of a newer format
pub const GW_ERROR_CORRUPT: gw_status = 13;

/// An element type.
pub type gw_dtype = i32;
/// An element type.
pub const GW_FLOAT64: gw_dtype = 1;
/// An element type.
pub const GW_FLOAT32: gw_dtype = 2;
/// An element type.
pub const GW_FLOAT16: gw_dtype = 3;
/// An element type.
pub const GW_BFLOAT16: gw_dtype = 4;
/// An element type.
pub const GW_INT8: gw_dtype = 5;
/// An element type.
pub const GW_INT16: gw_dtype = 6;
/// An element type.
pub const GW_INT32: gw_dtype = 7;
/// An element type.
pub const GW_INT64: gw_dtype = 8;
/// An element type.
pub const GW_UINT8: gw_dtype = 9;
/// An element type.
pub const GW_UINT16: gw_dtype = 10;
/// An element type.
pub const GW_UINT32: gw_dtype = 11;
/// An element type.
pub const GW_UINT64: gw_dtype = 12;
/// one byte
pub const GW_BOOL: gw_dtype = 13;

/// How a tensor stores its elements.
pub type gw_layout = i32;
/// every element
pub const GW_DENSE: gw_layout = 0;
/// some rows of the first dimension: int64 indices and a block of values
pub const GW_SPARSE: gw_layout = 1;

/// Where a tensor's memory is. The values are DLPack's.
pub type gw_device = i32;
/// Where a tensor's memory is. The values are DLPack's.
pub const GW_DEVICE_CPU: gw_device = 1;
/// Where a tensor's memory is. The values are DLPack's.
pub const GW_DEVICE_CUDA: gw_device = 2;

/// The device stream that orders a call: a cudaStream_t as an integer. Host memory ignores it.
pub type gw_stream = i64;
/// no stream, which is not the default stream, 0
pub const GW_STREAM_NONE: gw_stream = -1;

/// What carries data between ranks.
pub type gw_transport = i32;
/// GRADWIRE_TRANSPORT, else shared memory on a host and UCX between
pub const GW_TRANSPORT_AUTO: gw_transport = 0;
/// shared memory only: all ranks must be on one host
pub const GW_TRANSPORT_SHM: gw_transport = 1;
/// UCX everywhere
pub const GW_TRANSPORT_UCX: gw_transport = 2;

/// Which of DLPack's two structs a pointer refers to.
pub type gw_dlpack = i32;
/// DLManagedTensor
pub const GW_DLPACK_LEGACY: gw_dlpack = 0;
/// DLManagedTensorVersioned, major version 1
pub const GW_DLPACK_VERSIONED: gw_dlpack = 1;

/// until the work ends, which the context's deadline bounds
pub const GW_UNTIL_DONE: i32 = -1;

/// How values from different ranks combine.
pub type gw_reduction = i32;
/// integers wrap; for bool, "or"
pub const GW_SUM: gw_reduction = 1;
/// floating point only
pub const GW_MEAN: gw_reduction = 2;
/// NaN wins
pub const GW_MIN: gw_reduction = 3;
/// NaN wins
pub const GW_MAX: gw_reduction = 4;

/// What a gradient holds, as ranks share it.
pub type gw_placement = i32;
/// the whole gradient, which is the same on every rank
pub const GW_REPLICATED: gw_placement = 0;
/// this rank's term alone, not yet averaged: a step refuses it
pub const GW_PARTIAL: gw_placement = 1;

/// What a sum over ranks is divided by.
pub type gw_divisor = i32;
/// all ranks of the group
pub const GW_DIVIDE_BY_RANKS: gw_divisor = 0;
/// the ranks that still have data
pub const GW_DIVIDE_BY_ACTIVE: gw_divisor = 1;
/// nothing: gradients are summed
pub const GW_DIVIDE_BY_ONE: gw_divisor = 2;

/// as many ranks as each host has
pub const GW_EACH_HOST: i32 = -1;

/// How the rows of a bag of ids combine. An empty bag gives zeros.
pub type gw_pooling = i32;
/// there are no bags: each id gives its row
pub const GW_POOL_NONE: gw_pooling = 0;
/// How the rows of a bag of ids combine. An empty bag gives zeros.
pub const GW_POOL_SUM: gw_pooling = 1;
/// How the rows of a bag of ids combine. An empty bag gives zeros.
pub const GW_POOL_MEAN: gw_pooling = 2;
/// of each column; the first of equal values gets the gradient
pub const GW_POOL_MAX: gw_pooling = 3;

/// An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows.
pub type gw_rule = i32;
/// weight decay is added to the gradient
pub const GW_ADAM: gw_rule = 1;
/// weight decay is decoupled
pub const GW_ADAMW: gw_rule = 2;
/// adds epsilon before the bias correction; no weight decay
pub const GW_SPARSE_ADAM: gw_rule = 3;
/// with momentum, dampening and Nesterov's variant
pub const GW_SGD: gw_rule = 4;
/// one sum of squares for each element
pub const GW_ADAGRAD: gw_rule = 5;
/// one for each row of a table: of its mean square
pub const GW_ROWWISE_ADAGRAD: gw_rule = 6;
/// as in its paper, with sign(0) = 0 and decoupled decay
pub const GW_LION: gw_rule = 7;
/// momentum, orthogonalised matrix by matrix; decoupled decay
pub const GW_MUON: gw_rule = 8;

/// Whether a step looks for gradients that are not finite, and is skipped if there are any.
pub type gw_finite_check = i32;
/// with 16-bit gradients, loss scaling or clipping
pub const GW_CHECK_AUTO: gw_finite_check = 0;
/// in every step
pub const GW_CHECK_ALWAYS: gw_finite_check = 1;
/// refused with a dynamic loss scale
pub const GW_CHECK_NEVER: gw_finite_check = 2;

/// Flags of a message's entry.
pub type gw_entry_flags = i32;
/// floating point only
pub const GW_NEEDS_GRADIENT: gw_entry_flags = 1;
/// each rank of the `partition` has a copy, and sends one slice
pub const GW_PARTITIONED: gw_entry_flags = 2;
/// a dense host tensor that may change once [`gw_channel_send`] returns
pub const GW_TRANSIENT: gw_entry_flags = 8;
/// it describes the other entries; the library only carries this flag
pub const GW_METADATA: gw_entry_flags = 16;

/// The order in which a pipeline's ranks work through the micro-batches.
pub type gw_schedule_kind = i32;
/// all forward passes, then all backward passes
pub const GW_SCHEDULE_GPIPE: gw_schedule_kind = 1;
/// one of each in turn, which bounds live activations
pub const GW_SCHEDULE_1F1B: gw_schedule_kind = 2;
/// 1F1B with several stages on each rank
pub const GW_SCHEDULE_INTERLEAVED: gw_schedule_kind = 3;
/// 1F1B with weight gradients put off to fill idle time
pub const GW_SCHEDULE_ZERO_BUBBLE: gw_schedule_kind = 4;
/// no backward pass
pub const GW_SCHEDULE_FORWARD: gw_schedule_kind = 5;

/// What an instruction asks for. Sends and receives are only started; computing waits for them.
pub type gw_action = i32;
/// from the previous stage
pub const GW_RECEIVE_ACTIVATIONS: gw_action = 1;
/// the stage's forward pass
pub const GW_FORWARD: gw_action = 2;
/// to the next stage
pub const GW_SEND_ACTIVATIONS: gw_action = 3;
/// from the next stage
pub const GW_RECEIVE_GRADIENTS: gw_action = 4;
/// the gradients of the stage's inputs and weights
pub const GW_BACKWARD: gw_action = 5;
/// those of its inputs only
pub const GW_BACKWARD_INPUTS: gw_action = 6;
/// those of its weights only
pub const GW_BACKWARD_WEIGHTS: gw_action = 7;
/// to the previous stage
pub const GW_SEND_GRADIENTS: gw_action = 8;

/// This process's part in a job: its links to the other ranks, and its threads.
#[repr(C)]
#[derive(Debug)]
pub struct gw_context([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// An ordered set of ranks that run collectives together.
#[repr(C)]
#[derive(Debug)]
pub struct gw_group([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// A dense or row-sparse array.
#[repr(C)]
#[derive(Debug)]
pub struct gw_tensor([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// Asynchronous work.
#[repr(C)]
#[derive(Debug)]
pub struct gw_request([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// The named parameters of a model, shared by its reducer and optimizers.
#[repr(C)]
#[derive(Debug)]
pub struct gw_parameters([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// Averages the gradients of a parameter list while the backward pass runs.
#[repr(C)]
#[derive(Debug)]
pub struct gw_reducer([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// A model's weights, of which several ranks hold a single copy between them.
#[repr(C)]
#[derive(Debug)]
pub struct gw_sharding([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// Sums gradients over the ranks as they arrive, so that no rank keeps them all.
#[repr(C)]
#[derive(Debug)]
pub struct gw_accumulator([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// One look-up of ids in a sharded table, and what its backward pass needs.
#[repr(C)]
#[derive(Debug)]
pub struct gw_lookup([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// Updates some or all parameters of a list from their gradients.
#[repr(C)]
#[derive(Debug)]
pub struct gw_optimizer([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// What to save to a folder, or to load from one.
#[repr(C)]
#[derive(Debug)]
pub struct gw_checkpoint([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// A saved checkpoint, held open: later saves to its folder do not change what it gives.
#[repr(C)]
#[derive(Debug)]
pub struct gw_checkpoint_reader([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// A named, ordered, two-way connection between two ranks.
#[repr(C)]
#[derive(Debug)]
pub struct gw_channel([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// A list of tensors that a channel carries.
#[repr(C)]
#[derive(Debug)]
pub struct gw_message([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// What one rank of a pipeline does in a step, as a list of instructions.
#[repr(C)]
#[derive(Debug)]
pub struct gw_schedule([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// Does one thread's part of a loop. A thread that comes late finds that others have done it.
pub type gw_worker_fn = Option<unsafe extern "C" fn(r#loop: *mut c_void, worker: i32)>;

/// Calls `work(loop, i)` for each `i` below `workers`, side by side on threads of the caller's, and
/// returns 0 once those calls have returned. The same `i` should get the same thread each time,
/// which keeps memory near it. What is left out, the calling thread does afterwards. Any other
/// result declines the loop, which the library's own threads then run. It must not call Gradwire.
pub type gw_parallel_for_fn = Option<unsafe extern "C" fn(user: *mut c_void, workers: i32, work: gw_worker_fn, r#loop: *mut c_void) -> i32>;

/// An all-gather that the caller supplies. It copies every rank's `bytes` bytes at `mine` into
/// `all`, in rank order, and returns 0, or anything else on failure. It is called a few times, on
/// the calling thread, and only during [`gw_context_create`].
pub type gw_exchange_fn = Option<unsafe extern "C" fn(user: *mut c_void, mine: *const c_void, bytes: i64, all: *mut c_void) -> i32>;

/// Frees wrapped memory. It runs inside a Gradwire call on a thread of the caller's.
pub type gw_deleter_fn = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// Called about every 50 ms on a thread that has been waiting for another rank or for a device.
/// Returning 0 goes on waiting. Anything else aborts the group that the call waits in, so that the
/// call ends with GW_ERROR_ABORTED. Only thread-safe functions may be called from it, and
/// [`gw_request_wait`] only with a timeout of 0. What it releases is destroyed after it has
/// returned.
pub type gw_interrupt_fn = Option<unsafe extern "C" fn(user: *mut c_void) -> i32>;

/// What this library is, and what it would use on this machine. The strings are static.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_library_info {
    /// set by the caller to the size of this struct
    pub size: u64,
    /// such as "0.1.0"
    pub version: *const c_char,
    /// the kernels in use: "scalar", "avx2", "avx512" or "neon"
    pub isa: *const c_char,
    /// the threads that a lone rank would use
    pub threads: i32,
    /// how many back ends [`gw_backend_describe`] knows
    pub backends: i32,
    /// how many variables [`gw_setting_describe`] knows
    pub settings: i64,
}

const _: () = {
    assert!(size_of::<gw_library_info>() == 40);
    assert!(offset_of!(gw_library_info, size) == 0);
    assert!(offset_of!(gw_library_info, version) == 8);
    assert!(offset_of!(gw_library_info, isa) == 16);
    assert!(offset_of!(gw_library_info, threads) == 24);
    assert!(offset_of!(gw_library_info, backends) == 28);
    assert!(offset_of!(gw_library_info, settings) == 32);
};

/// Whether a back end works here.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_backend_info {
    /// set by the caller to the size of this struct
    pub size: u64,
    /// such as "ucx"; static
    pub name: *const c_char,
    /// Its version, or why it is missing; valid until the thread's next call.
    pub detail: *const c_char,
    /// 1 or 0
    pub available: i64,
}

const _: () = {
    assert!(size_of::<gw_backend_info>() == 32);
    assert!(offset_of!(gw_backend_info, size) == 0);
    assert!(offset_of!(gw_backend_info, name) == 8);
    assert!(offset_of!(gw_backend_info, detail) == 16);
    assert!(offset_of!(gw_backend_info, available) == 24);
};

/// An environment variable that the library reads.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_setting_info {
    /// set by the caller to the size of this struct
    pub size: u64,
    /// such as "GRADWIRE_TIMEOUT"; static
    pub name: *const c_char,
    /// The value in force for a lone rank, such as "600", "off" or "auto". A secret is "hidden".
    /// Valid until the thread's next call, or a change to the environment.
    pub value: *const c_char,
    /// 1 if the variable is set and not empty; 0 if the value is the default
    pub is_set: i64,
}

const _: () = {
    assert!(size_of::<gw_setting_info>() == 32);
    assert!(offset_of!(gw_setting_info, size) == 0);
    assert!(offset_of!(gw_setting_info, name) == 8);
    assert!(offset_of!(gw_setting_info, value) == 16);
    assert!(offset_of!(gw_setting_info, is_set) == 24);
};

/// How to join a job.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_context_options {
    /// set by [`gw_context_options_init`]
    pub size: u64,
    /// this process's rank, or -1 to read the launcher's variables
    pub rank: i32,
    /// how many ranks the job has, or -1 likewise
    pub ranks: i32,
    /// default GW_TRANSPORT_AUTO
    pub transport: gw_transport,
    /// 0: GRADWIRE_THREADS, else this rank's share of the cores
    pub threads: i32,
    /// seconds to wait for a rank; 0: GRADWIRE_TIMEOUT, else 600
    pub timeout: f64,
    /// names the job on this host; null: from the launcher's variables
    pub job: *const c_char,
    /// how ranks find each other; null: by the job's name
    pub exchange: gw_exchange_fn,
    /// passed to `exchange`
    pub exchange_user: *mut c_void,
    /// "host:port" at which rank 0 listens for ranks of other hosts; null: GRADWIRE_RENDEZVOUS.
    pub rendezvous: *const c_char,
    /// What a rank must know to join at `rendezvous`; null: GRADWIRE_SECRET.
    pub secret: *const c_char,
    /// Such as "eth0", for data between hosts; null: GRADWIRE_INTERFACE, else it is found.
    pub network_interface: *const c_char,
    /// Seconds until another host's silent rank is lost; 0: GRADWIRE_HEARTBEAT, else 30.
    pub heartbeat: f64,
}

const _: () = {
    assert!(size_of::<gw_context_options>() == 88);
    assert!(offset_of!(gw_context_options, size) == 0);
    assert!(offset_of!(gw_context_options, rank) == 8);
    assert!(offset_of!(gw_context_options, ranks) == 12);
    assert!(offset_of!(gw_context_options, transport) == 16);
    assert!(offset_of!(gw_context_options, threads) == 20);
    assert!(offset_of!(gw_context_options, timeout) == 24);
    assert!(offset_of!(gw_context_options, job) == 32);
    assert!(offset_of!(gw_context_options, exchange) == 40);
    assert!(offset_of!(gw_context_options, exchange_user) == 48);
    assert!(offset_of!(gw_context_options, rendezvous) == 56);
    assert!(offset_of!(gw_context_options, secret) == 64);
    assert!(offset_of!(gw_context_options, network_interface) == 72);
    assert!(offset_of!(gw_context_options, heartbeat) == 80);
};

/// What a context chose.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_context_info {
    /// set by the caller to the size of this struct
    pub size: u64,
    /// this process's rank
    pub rank: i32,
    /// ranks in the job
    pub ranks: i32,
    /// this process's place among the ranks of its host
    pub local_rank: i32,
    /// ranks on this host
    pub local_ranks: i32,
    /// hosts in the job
    pub hosts: i32,
    /// threads that kernels use
    pub threads: i32,
    /// seconds that a wait for a rank may last
    pub timeout: f64,
    /// "shm", "ucx" or "shm+ucx"; static
    pub transport: *const c_char,
    /// the kernels in use; static
    pub isa: *const c_char,
    /// of all levels of cache, what one core can count on
    pub cache_bytes: i64,
}

const _: () = {
    assert!(size_of::<gw_context_info>() == 64);
    assert!(offset_of!(gw_context_info, size) == 0);
    assert!(offset_of!(gw_context_info, rank) == 8);
    assert!(offset_of!(gw_context_info, ranks) == 12);
    assert!(offset_of!(gw_context_info, local_rank) == 16);
    assert!(offset_of!(gw_context_info, local_ranks) == 20);
    assert!(offset_of!(gw_context_info, hosts) == 24);
    assert!(offset_of!(gw_context_info, threads) == 28);
    assert!(offset_of!(gw_context_info, timeout) == 32);
    assert!(offset_of!(gw_context_info, transport) == 40);
    assert!(offset_of!(gw_context_info, isa) == 48);
    assert!(offset_of!(gw_context_info, cache_bytes) == 56);
};

/// Totals since a context was created.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_counters {
    /// set by the caller to the size of this struct
    pub size: u64,
    /// bytes sent to other ranks, or written into their memory
    pub bytes_sent: i64,
    /// bytes received from other ranks, or read from their memory
    pub bytes_received: i64,
    /// collectives completed
    pub collectives: i64,
    /// optimizer steps that were skipped
    pub skipped_steps: i64,
    /// spent waiting for other ranks to reach a collective
    pub wait_seconds: f64,
    /// the job's rank that most of that time was spent on, or -1
    pub slowest_rank: i64,
    /// how much of it
    pub slowest_rank_seconds: f64,
    /// frames sent to other ranks, not counting NCCL's
    pub messages_sent: i64,
    /// ranks that this one has connected to through UCX
    pub connections: i64,
    /// memory that is held now to keep slow links full
    pub window_bytes: i64,
}

const _: () = {
    assert!(size_of::<gw_counters>() == 88);
    assert!(offset_of!(gw_counters, size) == 0);
    assert!(offset_of!(gw_counters, bytes_sent) == 8);
    assert!(offset_of!(gw_counters, bytes_received) == 16);
    assert!(offset_of!(gw_counters, collectives) == 24);
    assert!(offset_of!(gw_counters, skipped_steps) == 32);
    assert!(offset_of!(gw_counters, wait_seconds) == 40);
    assert!(offset_of!(gw_counters, slowest_rank) == 48);
    assert!(offset_of!(gw_counters, slowest_rank_seconds) == 56);
    assert!(offset_of!(gw_counters, messages_sent) == 64);
    assert!(offset_of!(gw_counters, connections) == 72);
    assert!(offset_of!(gw_counters, window_bytes) == 80);
};

/// How to wrap the caller's memory.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_wrap_options {
    /// set by [`gw_wrap_options_init`]
    pub size: u64,
    /// default GW_DEVICE_CPU
    pub device: gw_device,
    /// which device of that kind
    pub device_index: i32,
    /// 1: calls that would write to the memory are refused
    pub read_only: i64,
    /// called once nothing uses the memory; may be null
    pub deleter: gw_deleter_fn,
    /// passed to `deleter`
    pub deleter_user: *mut c_void,
}

const _: () = {
    assert!(size_of::<gw_wrap_options>() == 40);
    assert!(offset_of!(gw_wrap_options, size) == 0);
    assert!(offset_of!(gw_wrap_options, device) == 8);
    assert!(offset_of!(gw_wrap_options, device_index) == 12);
    assert!(offset_of!(gw_wrap_options, read_only) == 16);
    assert!(offset_of!(gw_wrap_options, deleter) == 24);
    assert!(offset_of!(gw_wrap_options, deleter_user) == 32);
};

/// What a tensor holds. The pointers are valid until it is released or gets new rows.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_tensor_info {
    /// set by the caller to the size of this struct
    pub size: u64,
    /// the element type
    pub dtype: gw_dtype,
    /// dense or sparse
    pub layout: gw_layout,
    /// where the memory is
    pub device: gw_device,
    /// which device of that kind
    pub device_index: i32,
    /// the length of `shape` and `strides`
    pub dimensions: i32,
    /// 1 if `data` must not be written
    pub read_only: i32,
    /// for a sparse tensor, the shape of the whole table
    pub shape: *const i64,
    /// in elements
    pub strides: *const i64,
    /// the product of `shape`
    pub elements: i64,
    /// the first element; for a sparse tensor, its rows end to end
    pub data: *mut c_void,
    /// sparse: how many rows are stored
    pub rows: i64,
    /// sparse: the index of each stored row
    pub indices: *const i64,
}

const _: () = {
    assert!(size_of::<gw_tensor_info>() == 80);
    assert!(offset_of!(gw_tensor_info, size) == 0);
    assert!(offset_of!(gw_tensor_info, dtype) == 8);
    assert!(offset_of!(gw_tensor_info, layout) == 12);
    assert!(offset_of!(gw_tensor_info, device) == 16);
    assert!(offset_of!(gw_tensor_info, device_index) == 20);
    assert!(offset_of!(gw_tensor_info, dimensions) == 24);
    assert!(offset_of!(gw_tensor_info, read_only) == 28);
    assert!(offset_of!(gw_tensor_info, shape) == 32);
    assert!(offset_of!(gw_tensor_info, strides) == 40);
    assert!(offset_of!(gw_tensor_info, elements) == 48);
    assert!(offset_of!(gw_tensor_info, data) == 56);
    assert!(offset_of!(gw_tensor_info, rows) == 64);
    assert!(offset_of!(gw_tensor_info, indices) == 72);
};

/// How a reducer works. All ranks must pass the same.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_reducer_options {
    /// set by [`gw_reducer_options_init`]
    pub size: u64,
    /// dense gradients travel in buckets of about this size; 25 MiB
    pub bucket_bytes: i64,
    /// default GW_DIVIDE_BY_RANKS
    pub divisor: gw_divisor,
    /// 1: finishing without one of the gradients is an error; default 0
    pub require_all: i32,
    /// 1: dense 16-bit gradients add up in their own type, and not in float32; default 0.
    pub accumulate_in_16_bits: i64,
}

const _: () = {
    assert!(size_of::<gw_reducer_options>() == 32);
    assert!(offset_of!(gw_reducer_options, size) == 0);
    assert!(offset_of!(gw_reducer_options, bucket_bytes) == 8);
    assert!(offset_of!(gw_reducer_options, divisor) == 16);
    assert!(offset_of!(gw_reducer_options, require_all) == 20);
    assert!(offset_of!(gw_reducer_options, accumulate_in_16_bits) == 24);
};

/// Where sharded weights lie. All ranks must pass the same, but for `device_index`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_sharding_options {
    /// set by [`gw_sharding_options_init`]
    pub size: u64,
    /// where gathered weights are; default GW_DEVICE_CPU
    pub device: gw_device,
    /// which device of that kind
    pub device_index: i32,
    /// Each so many consecutive ranks hold one copy; may be GW_EACH_HOST; default 0: all.
    pub ranks: i32,
    /// 1: shards of weights and gradients stay on the host, which updates them; default 0.
    pub offload: i32,
}

const _: () = {
    assert!(size_of::<gw_sharding_options>() == 24);
    assert!(offset_of!(gw_sharding_options, size) == 0);
    assert!(offset_of!(gw_sharding_options, device) == 8);
    assert!(offset_of!(gw_sharding_options, device_index) == 12);
    assert!(offset_of!(gw_sharding_options, ranks) == 16);
    assert!(offset_of!(gw_sharding_options, offload) == 20);
};

/// How a sharding turned out.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_sharding_info {
    /// set by the caller to the size of this struct
    pub size: u64,
    /// how many ranks hold one copy
    pub ranks: i32,
    /// 1: they map it, so all weights can be read at any time
    pub is_single_copy: i32,
}

const _: () = {
    assert!(size_of::<gw_sharding_info>() == 16);
    assert!(offset_of!(gw_sharding_info, size) == 0);
    assert!(offset_of!(gw_sharding_info, ranks) == 8);
    assert!(offset_of!(gw_sharding_info, is_single_copy) == 12);
};

/// How to look ids up. The fields follow torch's embedding and embedding_bag.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_lookup_options {
    /// set by [`gw_lookup_options_init`]
    pub size: u64,
    /// default GW_POOL_NONE
    pub pooling: gw_pooling,
    /// 1: the last offset ends the last bag; default 0
    pub include_last_offset: i32,
    /// This id gets no gradient, and a bag leaves it out; default -1: none.
    pub padding_index: i64,
    /// Rows with a larger norm are first scaled down to this, for good; default 0: never.
    pub max_norm: f64,
    /// the p of that norm, which may be infinity; default 2
    pub norm_type: f64,
    /// 1: it belongs to a training step, which its failure ends on all ranks; default 0.
    pub is_training: i32,
    /// 1: the gradient of the sample weights will be asked for; default 0.
    pub trains_sample_weights: i32,
}

const _: () = {
    assert!(size_of::<gw_lookup_options>() == 48);
    assert!(offset_of!(gw_lookup_options, size) == 0);
    assert!(offset_of!(gw_lookup_options, pooling) == 8);
    assert!(offset_of!(gw_lookup_options, include_last_offset) == 12);
    assert!(offset_of!(gw_lookup_options, padding_index) == 16);
    assert!(offset_of!(gw_lookup_options, max_norm) == 24);
    assert!(offset_of!(gw_lookup_options, norm_type) == 32);
    assert!(offset_of!(gw_lookup_options, is_training) == 40);
    assert!(offset_of!(gw_lookup_options, trains_sample_weights) == 44);
};

/// The rule and hyperparameters of a parameter group. Setting one that the rule lacks is refused.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_rule_options {
    /// set by [`gw_rule_options_init`]
    pub size: u64,
    /// the formula
    pub rule: gw_rule,
    /// 1: step up the gradient; default 0
    pub maximize: i32,
    /// default 0.001; Adagrad 0.01; Lion 0.0001
    pub learning_rate: f64,
    /// Adam and Lion; default 0.9
    pub beta1: f64,
    /// Adam 0.999; Lion 0.99
    pub beta2: f64,
    /// Adam 1e-8; Adagrad 1e-10; Muon 1e-7
    pub epsilon: f64,
    /// AdamW 0.01; Muon 0.1; else 0
    pub weight_decay: f64,
    /// SGD 0; Muon 0.95
    pub momentum: f64,
    /// SGD; default 0
    pub dampening: f64,
    /// Adagrad; default 0
    pub learning_rate_decay: f64,
    /// Adagrad; default 0
    pub initial_accumulator: f64,
    /// SGD 0; Muon 1
    pub nesterov: i32,
    /// Adam and AdamW; default 0
    pub amsgrad: i32,
    /// Adam, SGD and Lion: 8 keeps moments and masters in a byte each, but for small tensors and
    /// float64. It cannot change later. Default 32, which 0 means too.
    pub state_bits: i64,
    /// Muon: a round maps singular value s to a s + b s^3 + c s^5; 3.4445
    pub ns_a: f64,
    /// Muon; default -4.775
    pub ns_b: f64,
    /// Muon; default 2.0315
    pub ns_c: f64,
    /// Muon: rounds of the Newton-Schulz iteration; default 5
    pub ns_steps: i32,
    /// Muon: 1 sizes the update as AdamW's, and 0, the default, by sqrt(max(1, rows / columns)).
    pub match_rms_adamw: i32,
    /// Muon: a tensor is a stack of matrices, each of this many of its last dimensions. The first
    /// of those counts the rows. Default 0: two of three, as for experts, and else all, as for
    /// filters.
    pub matrix_dimensions: i32,
    /// Muon: 1 if a matrix of two dimensions is \[inputs, outputs\], so its rows come second.
    pub transposed: i32,
}

const _: () = {
    assert!(size_of::<gw_rule_options>() == 144);
    assert!(offset_of!(gw_rule_options, size) == 0);
    assert!(offset_of!(gw_rule_options, rule) == 8);
    assert!(offset_of!(gw_rule_options, maximize) == 12);
    assert!(offset_of!(gw_rule_options, learning_rate) == 16);
    assert!(offset_of!(gw_rule_options, beta1) == 24);
    assert!(offset_of!(gw_rule_options, beta2) == 32);
    assert!(offset_of!(gw_rule_options, epsilon) == 40);
    assert!(offset_of!(gw_rule_options, weight_decay) == 48);
    assert!(offset_of!(gw_rule_options, momentum) == 56);
    assert!(offset_of!(gw_rule_options, dampening) == 64);
    assert!(offset_of!(gw_rule_options, learning_rate_decay) == 72);
    assert!(offset_of!(gw_rule_options, initial_accumulator) == 80);
    assert!(offset_of!(gw_rule_options, nesterov) == 88);
    assert!(offset_of!(gw_rule_options, amsgrad) == 92);
    assert!(offset_of!(gw_rule_options, state_bits) == 96);
    assert!(offset_of!(gw_rule_options, ns_a) == 104);
    assert!(offset_of!(gw_rule_options, ns_b) == 112);
    assert!(offset_of!(gw_rule_options, ns_c) == 120);
    assert!(offset_of!(gw_rule_options, ns_steps) == 128);
    assert!(offset_of!(gw_rule_options, match_rms_adamw) == 132);
    assert!(offset_of!(gw_rule_options, matrix_dimensions) == 136);
    assert!(offset_of!(gw_rule_options, transposed) == 140);
};

/// What applies to a whole step. All ranks must pass the same.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_optimizer_options {
    /// set by [`gw_optimizer_options_init`]
    pub size: u64,
    /// clip all gradients together to this L2 norm; default 0: never
    pub max_gradient_norm: f64,
    /// gradients are divided by this; default 1
    pub loss_scale: f64,
    /// of a dynamic loss scale; default 2
    pub growth_factor: f64,
    /// of a dynamic loss scale, after a skipped step; default 0.5
    pub backoff_factor: f64,
    /// steps without a skip before it grows; default 2000
    pub growth_interval: i32,
    /// 1: `loss_scale` is only the first; default 0
    pub dynamic_loss_scale: i32,
    /// default GW_CHECK_AUTO
    pub finite_check: gw_finite_check,
    /// this many skips in a row are GW_ERROR_DIVERGED; default 100; 0: never
    pub max_skips: i32,
    /// 1: each rank keeps state for its slice only, and the optimizer takes over the reduction of
    /// its parameters from the list's reducer, so that no rank has their whole average. Adding a
    /// group is then collective. Weights from [`gw_tensor_create_shared`] are all-gathered with no
    /// copy.
    pub shard: i32,
    /// 1: the weights are on a device, but masters and moments stay on the host; default 0.
    pub offload: i32,
    /// Ranks that hold the other parts of the model and share one norm and skip; may be null.
    pub stages: *mut gw_group,
    /// A dynamic loss scale backs off no further than this; default 0, which means 1.
    pub min_loss_scale: f64,
}

const _: () = {
    assert!(size_of::<gw_optimizer_options>() == 80);
    assert!(offset_of!(gw_optimizer_options, size) == 0);
    assert!(offset_of!(gw_optimizer_options, max_gradient_norm) == 8);
    assert!(offset_of!(gw_optimizer_options, loss_scale) == 16);
    assert!(offset_of!(gw_optimizer_options, growth_factor) == 24);
    assert!(offset_of!(gw_optimizer_options, backoff_factor) == 32);
    assert!(offset_of!(gw_optimizer_options, growth_interval) == 40);
    assert!(offset_of!(gw_optimizer_options, dynamic_loss_scale) == 44);
    assert!(offset_of!(gw_optimizer_options, finite_check) == 48);
    assert!(offset_of!(gw_optimizer_options, max_skips) == 52);
    assert!(offset_of!(gw_optimizer_options, shard) == 56);
    assert!(offset_of!(gw_optimizer_options, offload) == 60);
    assert!(offset_of!(gw_optimizer_options, stages) == 64);
    assert!(offset_of!(gw_optimizer_options, min_loss_scale) == 72);
};

/// What the last step did.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_step_report {
    /// set by the caller to the size of this struct
    pub size: u64,
    /// 1 if it changed nothing
    pub skipped: i32,
    /// the first parameter of this list with such a gradient, or -1
    pub non_finite: i32,
    /// unscaled and before clipping; NaN if it was not computed
    pub gradient_norm: f64,
    /// what to multiply the next loss by
    pub loss_scale: f64,
    /// steps since the loss scale last changed
    pub steps_since_growth: i32,
    /// skipped steps since the last one applied
    pub skips_in_a_row: i32,
}

const _: () = {
    assert!(size_of::<gw_step_report>() == 40);
    assert!(offset_of!(gw_step_report, size) == 0);
    assert!(offset_of!(gw_step_report, skipped) == 8);
    assert!(offset_of!(gw_step_report, non_finite) == 12);
    assert!(offset_of!(gw_step_report, gradient_norm) == 16);
    assert!(offset_of!(gw_step_report, loss_scale) == 24);
    assert!(offset_of!(gw_step_report, steps_since_growth) == 32);
    assert!(offset_of!(gw_step_report, skips_in_a_row) == 36);
};

/// What a saved checkpoint has, beside its tensors.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_checkpoint_reader_info {
    /// set by the caller to the size of this struct
    pub size: u64,
    /// of its format; 0 for plain safetensors files
    pub version: i64,
    /// that hold data
    pub files: i64,
    /// in those
    pub bytes: i64,
    /// how many
    pub values: i64,
}

const _: () = {
    assert!(size_of::<gw_checkpoint_reader_info>() == 40);
    assert!(offset_of!(gw_checkpoint_reader_info, size) == 0);
    assert!(offset_of!(gw_checkpoint_reader_info, version) == 8);
    assert!(offset_of!(gw_checkpoint_reader_info, files) == 16);
    assert!(offset_of!(gw_checkpoint_reader_info, bytes) == 24);
    assert!(offset_of!(gw_checkpoint_reader_info, values) == 32);
};

/// How weights are exported.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_export_options {
    /// set by [`gw_export_options_init`]
    pub size: u64,
    /// more is split into files with an index; default 5 GB
    pub max_file_bytes: i64,
    /// the gw_dtype for floating tensors; default 0: each one's own
    pub dtype: i64,
}

const _: () = {
    assert!(size_of::<gw_export_options>() == 24);
    assert!(offset_of!(gw_export_options, size) == 0);
    assert!(offset_of!(gw_export_options, max_file_bytes) == 8);
    assert!(offset_of!(gw_export_options, dtype) == 16);
};

/// A tensor of a saved checkpoint. The pointers are valid until the reader is released.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_saved_tensor {
    /// set by the caller to the size of this struct
    pub size: u64,
    /// its prefix and name
    pub key: *const c_char,
    /// the element type
    pub dtype: gw_dtype,
    /// the length of `shape`
    pub dimensions: i32,
    /// of the whole tensor, even if it was saved in slices
    pub shape: *const i64,
    /// 1 if it is an optimizer's state array
    pub is_state: i64,
}

const _: () = {
    assert!(size_of::<gw_saved_tensor>() == 40);
    assert!(offset_of!(gw_saved_tensor, size) == 0);
    assert!(offset_of!(gw_saved_tensor, key) == 8);
    assert!(offset_of!(gw_saved_tensor, dtype) == 16);
    assert!(offset_of!(gw_saved_tensor, dimensions) == 20);
    assert!(offset_of!(gw_saved_tensor, shape) == 24);
    assert!(offset_of!(gw_saved_tensor, is_state) == 32);
};

/// How a channel works.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_channel_options {
    /// set by [`gw_channel_options_init`]
    pub size: u64,
    /// a larger message is refused on arrival; default 16 GiB
    pub max_message_bytes: i64,
    /// this stage's tensor-parallel ranks; may be null
    pub partition: *mut gw_group,
    /// the GPU on which tensors from a GPU arrive; -1: the current one
    pub device_index: i64,
}

const _: () = {
    assert!(size_of::<gw_channel_options>() == 32);
    assert!(offset_of!(gw_channel_options, size) == 0);
    assert!(offset_of!(gw_channel_options, max_message_bytes) == 8);
    assert!(offset_of!(gw_channel_options, partition) == 16);
    assert!(offset_of!(gw_channel_options, device_index) == 24);
};

/// One instruction. Stage s runs on rank s modulo the ranks; each pair of stages needs a channel.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct gw_instruction {
    /// set by the caller to the size of this struct
    pub size: u64,
    /// what to do
    pub action: gw_action,
    /// for which of this rank's stages
    pub stage: i32,
    /// on which micro-batch
    pub microbatch: i32,
    /// the rank at the other end of a send or receive, else -1
    pub peer: i32,
}

const _: () = {
    assert!(size_of::<gw_instruction>() == 24);
    assert!(offset_of!(gw_instruction, size) == 0);
    assert!(offset_of!(gw_instruction, action) == 8);
    assert!(offset_of!(gw_instruction, stage) == 12);
    assert!(offset_of!(gw_instruction, microbatch) == 16);
    assert!(offset_of!(gw_instruction, peer) == 20);
};

unsafe extern "C" {
    /// The name of a status, such as "GW_ERROR_TIMEOUT". The string is static. Thread safe.
    pub fn gw_status_name(status: gw_status) -> *const c_char;

    /// The message of this thread's last failed call, valid until its next call. Thread safe.
    pub fn gw_last_error() -> *const c_char;

    /// Adds a reference to a handle of any kind. Thread safe.
    pub fn gw_retain(handle: *mut c_void) -> gw_status;

    /// Drops a reference to a handle of any kind. Never waits for another rank, but for the flush
    /// that an accumulator has in flight. Thread safe: a reducer or optimizer whose list is in use
    /// on another thread is destroyed when that call returns.
    ///
    /// `handle` is given up and may be null.
    pub fn gw_release(handle: *mut c_void) -> gw_status;

    /// The library's version, as major * 10000 + minor * 100 + patch. Thread safe.
    pub fn gw_version() -> i32;

    /// Describes the library. Thread safe.
    ///
    /// `info` is written.
    pub fn gw_library_describe(info: *mut gw_library_info) -> gw_status;

    /// Describes back end `index`, loading it to find out. Thread safe.
    ///
    /// `info` is written.
    pub fn gw_backend_describe(index: i32, info: *mut gw_backend_info) -> gw_status;

    /// Describes setting `index`. A wrong value is GW_ERROR_ARGUMENT, with its name. Thread safe.
    ///
    /// `info` is written.
    pub fn gw_setting_describe(index: i32, info: *mut gw_setting_info) -> gw_status;

    /// Runs the kernels of the calling thread's later calls on threads that the program already
    /// has, such as OpenMP's, which would otherwise spin on the cores that the library's threads
    /// need. Results keep their bits. Null undoes it, and a child of fork() starts without it.
    /// Thread safe.
    ///
    /// `parallel_for` may be null. `user` may be null.
    pub fn gw_set_parallel_for(parallel_for: gw_parallel_for_fn, user: *mut c_void) -> gw_status;

    /// Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
    ///
    /// `options` is written.
    pub fn gw_context_options_init(options: *mut gw_context_options, size: u64) -> gw_status;

    /// Joins the job that gradwire run, torchrun, mpirun or srun started, or the one that `options`
    /// describes. A lone process is a job of one rank. Collective.
    ///
    /// `options` may be null. `context` is the caller's to release. May wait for other ranks, up to
    /// the deadline.
    pub fn gw_context_create(options: *const gw_context_options, context: *mut *mut gw_context) -> gw_status;

    /// Describes a context. Thread safe.
    ///
    /// `info` is written.
    pub fn gw_context_describe(context: *const gw_context, info: *mut gw_context_info) -> gw_status;

    /// Reads a context's counters. Thread safe.
    ///
    /// `counters` is written.
    pub fn gw_context_counters(context: *const gw_context, counters: *mut gw_counters) -> gw_status;

    /// The group of all ranks. Thread safe.
    ///
    /// `group` is the caller's to release.
    pub fn gw_context_world(context: *mut gw_context, group: *mut *mut gw_group) -> gw_status;

    /// Closes the group of all ranks, as [`gw_group_close`] does. Optional. Collective.
    ///
    /// May wait for other ranks, up to the deadline.
    pub fn gw_context_close(context: *mut gw_context) -> gw_status;

    /// Aborts every group of the context, as [`gw_group_abort`] does. Thread safe.
    ///
    /// `reason` may be null.
    pub fn gw_context_abort(context: *mut gw_context, reason: *const c_char) -> gw_status;

    /// This process's rank in the group. Thread safe.
    ///
    /// `rank` is written.
    pub fn gw_group_rank(group: *const gw_group, rank: *mut i32) -> gw_status;

    /// How many ranks the group has. Thread safe.
    ///
    /// `ranks` is written.
    pub fn gw_group_size(group: *const gw_group, ranks: *mut i32) -> gw_status;

    /// Which rank of the job the group's rank `rank` is. Thread safe.
    ///
    /// `job_rank` is written.
    pub fn gw_group_job_rank(group: *const gw_group, rank: i32, job_rank: *mut i32) -> gw_status;

    /// Makes a group of the ranks that pass the same `color`, ordered by `key` and then by rank. A
    /// rank that passes a negative color joins none and gets null. Collective.
    ///
    /// `part` is the caller's to release. May wait for other ranks, up to the deadline.
    pub fn gw_group_split(group: *mut gw_group, color: i32, key: i32, part: *mut *mut gw_group) -> gw_status;

    /// Splits `group` into a grid: rank r has place r % `depth` in its pipeline, and its replicas
    /// are the ranks with that place. Collective.
    ///
    /// `pipeline` is the caller's to release. `replicas` is the caller's to release. May wait for
    /// other ranks, up to the deadline.
    pub fn gw_group_grid(group: *mut gw_group, depth: i32, pipeline: *mut *mut gw_group, replicas: *mut *mut gw_group) -> gw_status;

    /// Makes a group of the ranks of `group` that are still there, in their old order. `group` may
    /// have failed; if not, its pending work fails, and it takes no more. Collective over the
    /// survivors, who all get the same ranks or an error. A rank that does not call within the
    /// timeout is left out. Survivors that do not outnumber the ranks which may only be out of
    /// reach get GW_ERROR_PEER; in a tie the side with the lowest rank goes on.
    ///
    /// `survivors` is the caller's to release. May wait for other ranks, up to the deadline.
    pub fn gw_group_shrink(group: *mut gw_group, survivors: *mut *mut gw_group) -> gw_status;

    /// Waits until all ranks have finished their work in the group, then refuses more. Collective.
    ///
    /// May wait for other ranks, up to the deadline.
    pub fn gw_group_close(group: *mut gw_group) -> gw_status;

    /// Fails the group's pending and later work, its reducers' included, on every rank, with
    /// GW_ERROR_ABORTED and `reason`. Thread safe.
    ///
    /// `reason` may be null.
    pub fn gw_group_abort(group: *mut gw_group, reason: *const c_char) -> gw_status;

    /// Allocates a dense row-major tensor of zeros. Thread safe.
    ///
    /// `shape` has `dimensions` elements. `tensor` is the caller's to release.
    pub fn gw_tensor_create(dtype: gw_dtype, dimensions: i32, shape: *const i64, tensor: *mut *mut gw_tensor) -> gw_status;

    /// Like [`gw_tensor_create`], in memory that the ranks of this host can map. When every rank
    /// passes such a tensor to a reduction, they sum it in place with no copy. Thread safe.
    ///
    /// `shape` has `dimensions` elements. `tensor` is the caller's to release.
    pub fn gw_tensor_create_shared(context: *mut gw_context, dtype: gw_dtype, dimensions: i32, shape: *const i64, tensor: *mut *mut gw_tensor) -> gw_status;

    /// Makes a sparse tensor for a table of this shape, with no rows yet. Thread safe.
    ///
    /// `shape` has `dimensions` elements. `tensor` is the caller's to release.
    pub fn gw_tensor_create_sparse(dtype: gw_dtype, dimensions: i32, shape: *const i64, tensor: *mut *mut gw_tensor) -> gw_status;

    /// Like [`gw_tensor_create`] or [`gw_tensor_create_sparse`], on any device. Thread safe.
    ///
    /// `shape` has `dimensions` elements. `tensor` is the caller's to release.
    pub fn gw_tensor_create_on(device: gw_device, device_index: i32, layout: gw_layout, dtype: gw_dtype, dimensions: i32, shape: *const i64, tensor: *mut *mut gw_tensor) -> gw_status;

    /// Copies between dense tensors of one type, shape and strides, with no gaps, wherever each
    /// lies. Returns when the copy is done. Between two GPUs, `stream` is the target's.
    pub fn gw_tensor_copy(source: *mut gw_tensor, target: *mut gw_tensor, stream: gw_stream) -> gw_status;

    /// Adds `term` to the 16-bit `sum` without losing what rounding would: `master` keeps the sum
    /// in float32. Where it does not round to `sum`, that replaces it. All three are dense, with no
    /// gaps, and have one place, shape and strides. On a device the work is only queued.
    pub fn gw_tensor_accumulate(context: *mut gw_context, term: *mut gw_tensor, sum: *mut gw_tensor, master: *mut gw_tensor, stream: gw_stream) -> gw_status;

    /// Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
    ///
    /// `options` is written.
    pub fn gw_wrap_options_init(options: *mut gw_wrap_options, size: u64) -> gw_status;

    /// Makes a dense tensor over the caller's memory, with no copy. `strides` are in elements; null
    /// means row-major. `data` may be null only if there are no elements. Thread safe.
    ///
    /// `data` may be null. `shape` has `dimensions` elements. `strides` has `dimensions` elements
    /// and may be null. `options` may be null. `tensor` is the caller's to release.
    pub fn gw_tensor_wrap(data: *mut c_void, dtype: gw_dtype, dimensions: i32, shape: *const i64, strides: *const i64, options: *const gw_wrap_options, tensor: *mut *mut gw_tensor) -> gw_status;

    /// Points a sparse tensor at the caller's rows, with no copy. Rows may repeat and come in any
    /// order. Gradwire never writes to these buffers; they must outlive their use.
    ///
    /// `indices` has `rows` elements. `values` may be null.
    pub fn gw_tensor_wrap_rows(tensor: *mut gw_tensor, rows: i64, indices: *const i64, values: *const c_void) -> gw_status;

    /// Like [`gw_tensor_wrap_rows`], from contiguous tensors whose memory the sparse tensor keeps
    /// alive: `indices` is int64 \[rows\] and `values` is \[rows, ...\].
    pub fn gw_tensor_set_rows(tensor: *mut gw_tensor, indices: *mut gw_tensor, values: *mut gw_tensor) -> gw_status;

    /// Dense views of a sparse tensor's rows. They stay as they are when it gets new rows.
    ///
    /// `indices` is the caller's to release. `values` is the caller's to release.
    pub fn gw_tensor_get_rows(tensor: *mut gw_tensor, indices: *mut *mut gw_tensor, values: *mut *mut gw_tensor) -> gw_status;

    /// Describes a tensor.
    ///
    /// `info` is written.
    pub fn gw_tensor_describe(tensor: *const gw_tensor, info: *mut gw_tensor_info) -> gw_status;

    /// Makes a tensor over a DLPack one, with no copy. On success it owns `managed`. Thread safe.
    ///
    /// `managed` is given up. `tensor` is the caller's to release.
    pub fn gw_tensor_from_dlpack(managed: *mut c_void, kind: gw_dlpack, tensor: *mut *mut gw_tensor) -> gw_status;

    /// Exports a dense tensor with no copy. The memory lives until the export's deleter is called.
    ///
    /// `managed` is the caller's to release.
    pub fn gw_tensor_to_dlpack(tensor: *mut gw_tensor, kind: gw_dlpack, managed: *mut *mut c_void) -> gw_status;

    /// Waits up to `timeout` seconds and returns the work's status, or GW_PENDING if it is not
    /// done. Zero polls. Until it is done the work's memory must be left alone: releasing a request
    /// does not cancel it. Thread safe.
    ///
    /// May wait for other ranks, up to the deadline.
    pub fn gw_request_wait(request: *mut gw_request, timeout: f64) -> gw_status;

    /// Makes later work in `stream` wait for the request, and returns once the request's own work
    /// is in its device's streams. Work on host memory, and any with GW_STREAM_NONE, is waited for
    /// to its end. The request may then be released, and keeps its tensors for as long as the
    /// device needs them. A failure on the device frees the stream, fills the results with 0xff
    /// bytes, which are NaN, and is reported by the group's next call. Thread safe.
    ///
    /// May wait for other ranks, up to the deadline.
    pub fn gw_request_wait_stream(request: *mut gw_request, stream: gw_stream) -> gw_status;

    /// A request that completes once the tensor's device has run the optimizer steps that are
    /// queued so far, and all that its default stream holds. For host memory it is complete
    /// already.
    ///
    /// `request` is the caller's to release.
    pub fn gw_tensor_ready(tensor: *mut gw_tensor, request: *mut *mut gw_request) -> gw_status;

    /// Sets the calling thread's interrupt callback, or with null removes it. Thread safe.
    ///
    /// `interrupt` may be null. `user` may be null.
    pub fn gw_set_interrupt(interrupt: gw_interrupt_fn, user: *mut c_void) -> gw_status;

    /// For a library that is built on Gradwire: names the call that its user has made on this
    /// thread, such as "optimizer.step()". Timeouts, mismatches and notices of a stall, on any
    /// rank, give that name to the work that the thread starts from now on. Ranks need not agree on
    /// it. It has up to 31 bytes and is copied. Null or "" removes it. Thread safe.
    ///
    /// `name` may be null.
    pub fn gw_set_call_name(name: *const c_char) -> gw_status;

    /// Combines `tensor` across ranks, in place; all ranks end with the same bits. A sparse tensor
    /// takes GW_SUM or GW_MEAN and gets new storage, with each touched row once, in ascending
    /// order. Collective.
    ///
    /// `request` is the caller's to release and may be null. May wait for other ranks, up to the
    /// deadline.
    ///
    /// Collectives: Each starts the work and returns a request; with a null `request` it also waits
    /// for it. Work in one group runs in the order it was started. Dense tensors must be contiguous
    /// and row-major. All ranks' tensors are on the host, or all on GPUs, and a rank uses one GPU
    /// in a group. Where there are per-rank counts, they are in elements, `ranks` is the group's
    /// size, and null with `ranks` 0 means equal parts.
    pub fn gw_all_reduce(group: *mut gw_group, tensor: *mut gw_tensor, reduction: gw_reduction, stream: gw_stream, request: *mut *mut gw_request) -> gw_status;

    /// Combines `input` across ranks and leaves part r of the result in rank r's `output`, which
    /// may be that part of `input`. Collective.
    ///
    /// `counts` has `ranks` elements and may be null. `request` is the caller's to release and may
    /// be null. May wait for other ranks, up to the deadline.
    ///
    /// Collectives: Each starts the work and returns a request; with a null `request` it also waits
    /// for it. Work in one group runs in the order it was started. Dense tensors must be contiguous
    /// and row-major. All ranks' tensors are on the host, or all on GPUs, and a rank uses one GPU
    /// in a group. Where there are per-rank counts, they are in elements, `ranks` is the group's
    /// size, and null with `ranks` 0 means equal parts.
    pub fn gw_reduce_scatter(group: *mut gw_group, input: *mut gw_tensor, output: *mut gw_tensor, reduction: gw_reduction, ranks: i32, counts: *const i64, stream: gw_stream, request: *mut *mut gw_request) -> gw_status;

    /// Joins every rank's `input` in `output`, in rank order. `input` may be this rank's part of
    /// `output`. Collective.
    ///
    /// `counts` has `ranks` elements and may be null. `request` is the caller's to release and may
    /// be null. May wait for other ranks, up to the deadline.
    ///
    /// Collectives: Each starts the work and returns a request; with a null `request` it also waits
    /// for it. Work in one group runs in the order it was started. Dense tensors must be contiguous
    /// and row-major. All ranks' tensors are on the host, or all on GPUs, and a rank uses one GPU
    /// in a group. Where there are per-rank counts, they are in elements, `ranks` is the group's
    /// size, and null with `ranks` 0 means equal parts.
    pub fn gw_all_gather(group: *mut gw_group, input: *mut gw_tensor, output: *mut gw_tensor, ranks: i32, counts: *const i64, stream: gw_stream, request: *mut *mut gw_request) -> gw_status;

    /// Sends part r of `input` to rank r, and puts what rank r sent in part r of `output`.
    /// Collective.
    ///
    /// `input_counts` has `ranks` elements and may be null. `output_counts` has `ranks` elements
    /// and may be null. `request` is the caller's to release and may be null. May wait for other
    /// ranks, up to the deadline.
    ///
    /// Collectives: Each starts the work and returns a request; with a null `request` it also waits
    /// for it. Work in one group runs in the order it was started. Dense tensors must be contiguous
    /// and row-major. All ranks' tensors are on the host, or all on GPUs, and a rank uses one GPU
    /// in a group. Where there are per-rank counts, they are in elements, `ranks` is the group's
    /// size, and null with `ranks` 0 means equal parts.
    pub fn gw_all_to_all(group: *mut gw_group, input: *mut gw_tensor, output: *mut gw_tensor, ranks: i32, input_counts: *const i64, output_counts: *const i64, stream: gw_stream, request: *mut *mut gw_request) -> gw_status;

    /// Copies rank `root`'s `tensor` to every other rank's. Collective.
    ///
    /// `request` is the caller's to release and may be null. May wait for other ranks, up to the
    /// deadline.
    ///
    /// Collectives: Each starts the work and returns a request; with a null `request` it also waits
    /// for it. Work in one group runs in the order it was started. Dense tensors must be contiguous
    /// and row-major. All ranks' tensors are on the host, or all on GPUs, and a rank uses one GPU
    /// in a group. Where there are per-rank counts, they are in elements, `ranks` is the group's
    /// size, and null with `ranks` 0 means equal parts.
    pub fn gw_broadcast(group: *mut gw_group, tensor: *mut gw_tensor, root: i32, stream: gw_stream, request: *mut *mut gw_request) -> gw_status;

    /// Completes once every rank has started it. Collective.
    ///
    /// `request` is the caller's to release and may be null. May wait for other ranks, up to the
    /// deadline.
    ///
    /// Collectives: Each starts the work and returns a request; with a null `request` it also waits
    /// for it. Work in one group runs in the order it was started. Dense tensors must be contiguous
    /// and row-major. All ranks' tensors are on the host, or all on GPUs, and a rank uses one GPU
    /// in a group. Where there are per-rank counts, they are in elements, `ranks` is the group's
    /// size, and null with `ranks` 0 means equal parts.
    pub fn gw_barrier(group: *mut gw_group, request: *mut *mut gw_request) -> gw_status;

    /// A barrier at the start of a collective call of the caller's own, such as a framework's save.
    /// Ranks that give another `name`, of up to 31 bytes, get GW_ERROR_MISMATCH, which quotes both.
    /// `flags` is a small int64 tensor on the host, which gets the largest of all ranks' values.
    /// Collective.
    ///
    /// `flags` may be null. `request` is the caller's to release and may be null. May wait for
    /// other ranks, up to the deadline.
    ///
    /// Collectives: Each starts the work and returns a request; with a null `request` it also waits
    /// for it. Work in one group runs in the order it was started. Dense tensors must be contiguous
    /// and row-major. All ranks' tensors are on the host, or all on GPUs, and a rank uses one GPU
    /// in a group. Where there are per-rank counts, they are in elements, `ranks` is the group's
    /// size, and null with `ranks` 0 means equal parts.
    pub fn gw_named_barrier(group: *mut gw_group, name: *const c_char, flags: *mut gw_tensor, request: *mut *mut gw_request) -> gw_status;

    /// Makes an empty list for a model that every rank of `group` holds a copy of.
    ///
    /// `parameters` is the caller's to release.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_create(group: *mut gw_group, parameters: *mut *mut gw_parameters) -> gw_status;

    /// Adds a parameter under a unique name. `weights` is a dense floating-point tensor with no
    /// gaps or overlaps; its dimensions may be stored in any order. `gradient_layout` is that of
    /// its gradients.
    ///
    /// `index` is written and may be null.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_add(parameters: *mut gw_parameters, name: *const c_char, weights: *mut gw_tensor, gradient_layout: gw_layout, index: *mut i32) -> gw_status;

    /// Like [`gw_parameters_add`], for a parameter that is each rank's own, such as an expert: the
    /// ranks' names and shapes may differ. It is never broadcast, reduced or sharded, and every
    /// rank's counts in a gradient norm.
    ///
    /// `index` is written and may be null.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_add_local(parameters: *mut gw_parameters, name: *const c_char, weights: *mut gw_tensor, gradient_layout: gw_layout, index: *mut i32) -> gw_status;

    /// With GW_BFLOAT16, dense float32 gradients cross between hosts in that type. They are still
    /// summed in float32, and all ranks get the same bits. Call it before the first commit, on all
    /// ranks alike.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_set_wire_dtype(parameters: *mut gw_parameters, dtype: gw_dtype) -> gw_status;

    /// Checks that all ranks added the same names, shapes, types and layouts, and makes those
    /// parameters usable. More may be added and committed later. Collective.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_commit(parameters: *mut gw_parameters) -> gw_status;

    /// How many parameters have been added.
    ///
    /// `count` is written.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_count(parameters: *const gw_parameters, count: *mut i32) -> gw_status;

    /// The index of the parameter with this name.
    ///
    /// `index` is written.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_find(parameters: *const gw_parameters, name: *const c_char, index: *mut i32) -> gw_status;

    /// Copies rank `root`'s weights to every other rank. Collective.
    ///
    /// `request` is the caller's to release and may be null. May wait for other ranks, up to the
    /// deadline.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_broadcast(parameters: *mut gw_parameters, root: i32, stream: gw_stream, request: *mut *mut gw_request) -> gw_status;

    /// Sets the gradients that optimizers read, until they are set again; a null entry means none.
    /// A dense gradient has its weights' type, shape and strides. They count as GW_REPLICATED, on
    /// the caller's word. It is refused for parameters that a reducer averages.
    ///
    /// `indices` has `count` elements and may be null. `gradients` has `count` elements.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_set_gradients(parameters: *mut gw_parameters, count: i32, indices: *const i32, gradients: *const *mut gw_tensor) -> gw_status;

    /// Sets weights, dense gradients or both by address, for frameworks that move them between
    /// steps. Each address is of memory laid out as the parameter's weights, which the caller keeps
    /// alive. A null array leaves that side as it is; a null entry in `gradients` means none.
    ///
    /// `indices` has `count` elements and may be null. `weights` has `count` elements and may be
    /// null. `gradients` has `count` elements and may be null.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_bind(parameters: *mut gw_parameters, count: i32, indices: *const i32, weights: *const *mut c_void, gradients: *const *mut c_void) -> gw_status;

    /// Sets gradients together with their placement, for a framework that keeps track of it,
    /// whether or not a reducer averages them. Each is its entry of `gradients`, else a dense one
    /// at its entry of `addresses`, else none. A step on a GPU need not wait to hear of other
    /// ranks' replicated ones.
    ///
    /// `indices` has `count` elements and may be null. `gradients` has `count` elements and may be
    /// null. `addresses` has `count` elements and may be null.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_place_gradients(parameters: *mut gw_parameters, count: i32, indices: *const i32, gradients: *const *mut gw_tensor, addresses: *const *mut c_void, placement: gw_placement) -> gw_status;

    /// Checksums of weights and of gradients, for ranks to compare. They are 0 for a local
    /// parameter, for fully sharded weights, and for a gradient that is absent or sharded. If
    /// `sample` is 0, everything is read, and a device is waited for. Otherwise it is about 1 part
    /// in 512 of a large model's host memory, and none of a device's: any 512 samples in a row
    /// cover all of it, or 16 MiB of a larger sparse table. With null `gradients`, none is read.
    ///
    /// `indices` has `count` elements and may be null. `weights` is written and has `count`
    /// elements. `gradients` is written and has `count` elements and may be null.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_checksums(parameters: *mut gw_parameters, count: i32, indices: *const i32, sample: u64, stream: gw_stream, weights: *mut u64, gradients: *mut u64) -> gw_status;

    /// A parameter's gradient as optimizers will see it, or null if it has none.
    ///
    /// `gradient` is the caller's to release.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_gradient(parameters: *mut gw_parameters, index: i32, gradient: *mut *mut gw_tensor) -> gw_status;

    /// Says that each rank of `holders`, one in each of several pipeline stages, has a copy of this
    /// parameter. Only the copy of its rank 0 counts in a gradient norm.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_tie(parameters: *mut gw_parameters, index: i32, holders: *mut gw_group) -> gw_status;

    /// Replaces the gradient of each tied parameter with its sum over the holders. Call it once a
    /// step, after any reducer has finished. Collective over each group of holders.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Parameter lists: Parameters are numbered from 0 in the order they were added. Where a call
    /// takes `count` and `indices`, null `indices` means the first `count` parameters.
    pub fn gw_parameters_sum_tied(parameters: *mut gw_parameters, stream: gw_stream) -> gw_status;

    /// Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
    ///
    /// `options` is written.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_options_init(options: *mut gw_reducer_options, size: u64) -> gw_status;

    /// Makes the reducer of the parameters committed so far, but for local ones. Buckets start from
    /// the last parameter, the order in which a backward pass reaches them. Collective.
    ///
    /// `options` may be null. `reducer` is the caller's to release. May wait for other ranks, up to
    /// the deadline.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_create(parameters: *mut gw_parameters, options: *const gw_reducer_options, reducer: *mut *mut gw_reducer) -> gw_status;

    /// Like [`gw_reducer_create`], for some parameters, in the order of the forward pass. The
    /// others, such as frozen ones, take no room in its buckets. Collective.
    ///
    /// `options` may be null. `indices` has `count` elements and may be null. `reducer` is the
    /// caller's to release. May wait for other ranks, up to the deadline.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_create_for(parameters: *mut gw_parameters, options: *const gw_reducer_options, count: i32, indices: *const i32, reducer: *mut *mut gw_reducer) -> gw_status;

    /// A dense parameter's place in its bucket. A gradient computed here is never copied.
    ///
    /// `buffer` is the caller's to release.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_buffer(reducer: *mut gw_reducer, index: i32, buffer: *mut *mut gw_tensor) -> gw_status;

    /// Adds gradients to the window's sums and sends nothing. Their memory may be reused at once;
    /// on a device, by later work in `stream`.
    ///
    /// `indices` has `count` elements and may be null. `gradients` has `count` elements and may be
    /// null.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_accumulate(reducer: *mut gw_reducer, count: i32, indices: *const i32, gradients: *const *mut gw_tensor, stream: gw_stream) -> gw_status;

    /// Adds the window's last gradients of these parameters, in any order, and starts each bucket
    /// that is now complete. Leave them alone until the window has finished: then each holds the
    /// average.
    ///
    /// `indices` has `count` elements and may be null. `gradients` has `count` elements and may be
    /// null.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_submit(reducer: *mut gw_reducer, count: i32, indices: *const i32, gradients: *const *mut gw_tensor, stream: gw_stream) -> gw_status;

    /// Says that these parameters' buffers are expected to hold the window's final sums, and with
    /// `is_last` that no others are. It only saves time: through NCCL, buckets for a sharded
    /// optimizer then start, and leave their buffers as they are. The gradients must still be given
    /// before the window ends. Name one again whenever its buffer changes: it is then reduced anew.
    /// If one rank passes `is_last`, all should do so before they wait for a whole device or for
    /// each other.
    ///
    /// `indices` has `count` elements and may be null.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_expect(reducer: *mut gw_reducer, count: i32, indices: *const i32, is_last: i32, stream: gw_stream) -> gw_status;

    /// Ends the window. When this completes, the list's gradients are the averages. Collective.
    ///
    /// `request` is the caller's to release and may be null. May wait for other ranks, up to the
    /// deadline.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_finish(reducer: *mut gw_reducer, stream: gw_stream, request: *mut *mut gw_request) -> gw_status;

    /// Takes the place of a whole window on a rank that has run out of data. While
    /// [`gw_reducer_active`] then gives more than 0, step the optimizers and join again: weights
    /// and optimizer state stay the same on all ranks. Collective.
    ///
    /// `request` is the caller's to release and may be null. May wait for other ranks, up to the
    /// deadline.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_join(reducer: *mut gw_reducer, stream: gw_stream, request: *mut *mut gw_request) -> gw_status;

    /// How many ranks had data in the last finished window.
    ///
    /// `ranks` is written.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_active(reducer: *const gw_reducer, ranks: *mut i32) -> gw_status;

    /// For each of the first `count` parameters, 1 if any rank gave it a gradient in that window.
    ///
    /// `used` is written and has `count` elements.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_used(reducer: *const gw_reducer, count: i32, used: *mut u8) -> gw_status;

    /// Forgets what has been accumulated. Refused once a bucket of the window has started.
    ///
    /// Reducers: A window is the backward passes that lead to one step. In each, give the reducer
    /// the gradients of earlier passes with [`gw_reducer_accumulate`], those of the last with
    /// [`gw_reducer_submit`], and end with [`gw_reducer_finish`]. A gradient that some ranks never
    /// gave counts as zero there; if no rank gave it, the parameter has no gradient.
    ///
    /// A null `gradients` array, or a null entry, says that the parameter's [`gw_reducer_buffer`]
    /// holds its sum over the window so far.
    pub fn gw_reducer_clear(reducer: *mut gw_reducer) -> gw_status;

    /// Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
    ///
    /// `options` is written.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_sharding_options_init(options: *mut gw_sharding_options, size: u64) -> gw_status;

    /// Makes a sharding with no units yet. Collective.
    ///
    /// `options` may be null. `sharding` is the caller's to release. May wait for other ranks, up
    /// to the deadline.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_sharding_create(group: *mut gw_group, options: *const gw_sharding_options, sharding: *mut *mut gw_sharding) -> gw_status;

    /// Describes a sharding.
    ///
    /// `info` is written.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_sharding_describe(sharding: *const gw_sharding, info: *mut gw_sharding_info) -> gw_status;

    /// Starts a unit. Errors call it `name`. Units are numbered from 0.
    ///
    /// `unit` is written and may be null.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_sharding_add_unit(sharding: *mut gw_sharding, name: *const c_char, unit: *mut i32) -> gw_status;

    /// Adds a tensor to the newest unit. It has no gaps, and null `strides` are row-major. Unless
    /// it is in a single copy, its type is floating-point. Tensors are numbered from 0, over all
    /// units.
    ///
    /// `shape` has `dimensions` elements. `strides` has `dimensions` elements and may be null.
    /// `tensor` is written and may be null.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_sharding_add_tensor(sharding: *mut gw_sharding, dtype: gw_dtype, dimensions: i32, shape: *const i64, strides: *const i64, tensor: *mut i32) -> gw_status;

    /// Checks that all ranks added the same, and allocates it as zeros. No more can be. Collective.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_sharding_commit(sharding: *mut gw_sharding) -> gw_status;

    /// Makes a unit's weights whole, for work that `stream` gets next, and prefetches the unit that
    /// followed it last time. A unit that is gathered already stays so. Collective.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_sharding_gather(sharding: *mut gw_sharding, unit: i32, stream: gw_stream) -> gw_status;

    /// One tensor of a gathered unit. In each gather a unit's tensors lie at the same distances
    /// from its first, and any one keeps the memory of all. One that outlives the drop keeps its
    /// values, but does not follow steps, unless it is in a single copy.
    ///
    /// A write reaches no other rank before [`gw_sharding_commit_writes`]. A step refuses a single
    /// copy that has such writes. Elsewhere they are not noticed, so never write without
    /// committing.
    ///
    /// `weights` is the caller's to release.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_sharding_weights(sharding: *mut gw_sharding, tensor: i32, weights: *mut *mut gw_tensor) -> gw_status;

    /// Lets other units have a unit's memory, once `stream` has done what it holds now. Steps and
    /// loads need all units dropped.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_sharding_drop(sharding: *mut gw_sharding, unit: i32, stream: gw_stream) -> gw_status;

    /// Gives all ranks what rank `root` has written to some tensors, whose units are gathered, and
    /// drops what the others have. Null `tensors` means the first `count`. Collective. With a
    /// `root` of -1 all writes are dropped, and the next gather has the old values. All ranks must
    /// call it then too, but none is waited for.
    ///
    /// `tensors` has `count` elements and may be null. May wait for other ranks, up to the
    /// deadline.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_sharding_commit_writes(sharding: *mut gw_sharding, count: i32, tensors: *const i32, root: i32, stream: gw_stream) -> gw_status;

    /// Like [`gw_parameters_add`], for a tensor of a committed sharding. Only a sharded optimizer
    /// on the same ranks can step it. A table's gradients are always sparse, and go to an
    /// accumulator. Another tensor's can be sparse, or go to a reducer, only if all ranks map a
    /// single copy. Checkpoints save and load it without gathering it.
    ///
    /// `index` is written and may be null.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_parameters_add_sharded(parameters: *mut gw_parameters, name: *const c_char, sharding: *mut gw_sharding, tensor: i32, gradient_layout: gw_layout, index: *mut i32) -> gw_status;

    /// Makes an accumulator, which takes the place of the reducer for some dense parameters or some
    /// tables. They are all of one sharding, or else all of none and in one place. The ranks hold a
    /// single average of each gradient, which adds up in float32 for 16-bit types. Only a sharded
    /// optimizer can step with it. A list may have several. Collective.
    ///
    /// `indices` has `count` elements and may be null. `accumulator` is the caller's to release.
    /// May wait for other ranks, up to the deadline.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_accumulator_create(parameters: *mut gw_parameters, count: i32, indices: *const i32, accumulator: *mut *mut gw_accumulator) -> gw_status;

    /// Adds one backward pass's gradient of a parameter. Ranks may give different ones, in any
    /// order. It may be held for a while: do not change it before [`gw_accumulator_finish`].
    ///
    /// On the CPUs of one host, terms are summed by pass and then by rank. With over 8 MiB held,
    /// the call waits for its turn, but goes on if other ranks stand still for 2 s.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_accumulator_add(accumulator: *mut gw_accumulator, index: i32, gradient: *mut gw_tensor) -> gw_status;

    /// Starts sending the gradients that are held to their owners, behind what `stream` holds now,
    /// and lets go of those that the last call sent. Call it after each unit's backward pass.
    /// Collective, except on the CPUs of one host; a rank that is in one of the next two calls
    /// takes part too.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_accumulator_flush(accumulator: *mut gw_accumulator, stream: gw_stream) -> gw_status;

    /// Ends a backward pass, and sends all that is held. On the CPUs of one host it waits for no
    /// rank. Elsewhere it waits until each is here, or in the next call.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_accumulator_end_pass(accumulator: *mut gw_accumulator, stream: gw_stream) -> gw_status;

    /// Completes the sums, for work that `stream` gets next. The list's gradients are then the
    /// averages, and a parameter that no rank gave one has none. Ranks may have made different
    /// numbers of passes. More may follow, and add to the sums. Collective.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_accumulator_finish(accumulator: *mut gw_accumulator, stream: gw_stream) -> gw_status;

    /// After [`gw_accumulator_finish`], this rank's shard of an average, with one dimension; or
    /// null if there is no gradient. The caller may change it, as clipping does. On the CPUs of one
    /// host a 16-bit type's is float32, and all ranks must step or pass a barrier before any starts
    /// a pass. A table's has this rank's rows that were touched, and is float32 for a 16-bit type
    /// anywhere.
    ///
    /// `shard` is the caller's to release.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_accumulator_shard(accumulator: *mut gw_accumulator, index: i32, shard: *mut *mut gw_tensor) -> gw_status;

    /// Forgets these parameters' gradients. Nothing else does, not even a step. It waits for no
    /// rank, but all must call it equally often: one rank's terms cannot be taken out of a sum.
    ///
    /// `indices` has `count` elements and may be null.
    ///
    /// Full sharding: A sharded optimizer divides its state among the ranks. A sharding does the
    /// same for weights, and an accumulator for gradients.
    ///
    /// Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop
    /// it. On the CPUs of one host, over shared memory, the ranks map a single copy: gathering
    /// costs nothing and is not collective. Anywhere else each rank keeps its shard, and all ranks
    /// that share a copy must gather the same units in the same order. If they do not, they get
    /// GW_ERROR_MISMATCH, which names both units.
    pub fn gw_accumulator_clear(accumulator: *mut gw_accumulator, count: i32, indices: *const i32) -> gw_status;

    /// Adds a table of floating-point rows, as a unit of its own with one tensor. The sharding must
    /// hold one copy over all its ranks, and not be offloaded. Gathering the unit makes the whole
    /// table.
    ///
    /// `unit` is written and may be null. `table` is written and may be null.
    ///
    /// Tables: A table is a tensor of a sharding that is split by row, and looked up rather than
    /// gathered. Rows are interleaved over the ranks by a hash, so that neither low nor strided ids
    /// favour one owner.
    ///
    /// In a single copy, rows are read in place and a look-up is not collective. Anywhere else ids
    /// go to their owners, and rows or partial sums come back. Gradients go to an accumulator of
    /// tables. That sends nothing before [`gw_accumulator_finish`], and then the ids and pooled
    /// gradients of all its tables at once.
    pub fn gw_sharding_add_table(sharding: *mut gw_sharding, name: *const c_char, dtype: gw_dtype, rows: i64, width: i64, unit: *mut i32, table: *mut i32) -> gw_status;

    /// Sets a table's rows from `first` on to rank `root`'s `values`, so that it can be filled a
    /// slice at a time. They are contiguous, on the host. Other ranks' `first` and `values` are
    /// ignored. Collective.
    ///
    /// `values` may be null. May wait for other ranks, up to the deadline.
    ///
    /// Tables: A table is a tensor of a sharding that is split by row, and looked up rather than
    /// gathered. Rows are interleaved over the ranks by a hash, so that neither low nor strided ids
    /// favour one owner.
    ///
    /// In a single copy, rows are read in place and a look-up is not collective. Anywhere else ids
    /// go to their owners, and rows or partial sums come back. Gradients go to an accumulator of
    /// tables. That sends nothing before [`gw_accumulator_finish`], and then the ids and pooled
    /// gradients of all its tables at once.
    pub fn gw_sharding_write_rows(sharding: *mut gw_sharding, table: i32, first: i64, values: *mut gw_tensor, root: i32, stream: gw_stream) -> gw_status;

    /// The ids of the rows that this rank owns, in the order of its optimizer state: int64,
    /// ascending.
    ///
    /// `ids` is the caller's to release.
    ///
    /// Tables: A table is a tensor of a sharding that is split by row, and looked up rather than
    /// gathered. Rows are interleaved over the ranks by a hash, so that neither low nor strided ids
    /// favour one owner.
    ///
    /// In a single copy, rows are read in place and a look-up is not collective. Anywhere else ids
    /// go to their owners, and rows or partial sums come back. Gradients go to an accumulator of
    /// tables. That sends nothing before [`gw_accumulator_finish`], and then the ids and pooled
    /// gradients of all its tables at once.
    pub fn gw_sharding_own_rows(sharding: *const gw_sharding, table: i32, ids: *mut *mut gw_tensor) -> gw_status;

    /// Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
    ///
    /// `options` is written.
    ///
    /// Tables: A table is a tensor of a sharding that is split by row, and looked up rather than
    /// gathered. Rows are interleaved over the ranks by a hash, so that neither low nor strided ids
    /// favour one owner.
    ///
    /// In a single copy, rows are read in place and a look-up is not collective. Anywhere else ids
    /// go to their owners, and rows or partial sums come back. Gradients go to an accumulator of
    /// tables. That sends nothing before [`gw_accumulator_finish`], and then the ids and pooled
    /// gradients of all its tables at once.
    pub fn gw_lookup_options_init(options: *mut gw_lookup_options, size: u64) -> gw_status;

    /// Describes a look-up, and reads nothing yet. All tensors are contiguous. `output` is where
    /// the table is, and has its type and a row for each bag. The others are there or on the host.
    ///
    /// `ids` and `offsets` are int32 or int64. Each offset starts a bag; with null, the last
    /// dimension of `ids` is one. Under GW_POOL_SUM, `sample_weights` may give each id a factor, of
    /// the table's type.
    ///
    /// `offsets` may be null. `sample_weights` may be null. `options` may be null. `lookup` is the
    /// caller's to release.
    ///
    /// Tables: A table is a tensor of a sharding that is split by row, and looked up rather than
    /// gathered. Rows are interleaved over the ranks by a hash, so that neither low nor strided ids
    /// favour one owner.
    ///
    /// In a single copy, rows are read in place and a look-up is not collective. Anywhere else ids
    /// go to their owners, and rows or partial sums come back. Gradients go to an accumulator of
    /// tables. That sends nothing before [`gw_accumulator_finish`], and then the ids and pooled
    /// gradients of all its tables at once.
    pub fn gw_lookup_create(sharding: *mut gw_sharding, table: i32, ids: *mut gw_tensor, offsets: *mut gw_tensor, sample_weights: *mut gw_tensor, output: *mut gw_tensor, options: *const gw_lookup_options, lookup: *mut *mut gw_lookup) -> gw_status;

    /// Runs look-ups, each once and all in one exchange. Ranks may pass different ones, or none. It
    /// lets go of their tensors, and waits for a device to read the ids. Collective, but in a
    /// single copy only with a `max_norm`, which all ranks must then have; without one it is thread
    /// safe there.
    ///
    /// An id or offset out of range is GW_ERROR_ARGUMENT, changes nothing, and leaves the group
    /// usable. A collective call reports it on every rank. Otherwise, with `is_training`, every
    /// rank gets it from the next [`gw_accumulator_finish`] of tables, which this rank must
    /// therefore call too.
    ///
    /// `lookups` has `count` elements. May wait for other ranks, up to the deadline.
    ///
    /// Tables: A table is a tensor of a sharding that is split by row, and looked up rather than
    /// gathered. Rows are interleaved over the ranks by a hash, so that neither low nor strided ids
    /// favour one owner.
    ///
    /// In a single copy, rows are read in place and a look-up is not collective. Anywhere else ids
    /// go to their owners, and rows or partial sums come back. Gradients go to an accumulator of
    /// tables. That sends nothing before [`gw_accumulator_finish`], and then the ids and pooled
    /// gradients of all its tables at once.
    pub fn gw_sharding_look_up(sharding: *mut gw_sharding, count: i32, lookups: *const *mut gw_lookup, stream: gw_stream) -> gw_status;

    /// Like [`gw_accumulator_add`], for a look-up in parameter `index`, given the gradient of its
    /// output. Do not change that before [`gw_accumulator_finish`].
    ///
    /// Tables: A table is a tensor of a sharding that is split by row, and looked up rather than
    /// gathered. Rows are interleaved over the ranks by a hash, so that neither low nor strided ids
    /// favour one owner.
    ///
    /// In a single copy, rows are read in place and a look-up is not collective. Anywhere else ids
    /// go to their owners, and rows or partial sums come back. Gradients go to an accumulator of
    /// tables. That sends nothing before [`gw_accumulator_finish`], and then the ids and pooled
    /// gradients of all its tables at once.
    pub fn gw_accumulator_add_lookup(accumulator: *mut gw_accumulator, index: i32, lookup: *mut gw_lookup, output_gradient: *mut gw_tensor) -> gw_status;

    /// This rank's gradients from a look-up, given that of its output and before the table changes.
    /// Either may be null. `table_gradient` is a sparse tensor of the table's type and shape, and
    /// gets a row for each id: an accumulator has no need of it. The other is laid out as the
    /// sample weights.
    ///
    /// `table_gradient` may be null. `sample_weight_gradient` may be null.
    ///
    /// Tables: A table is a tensor of a sharding that is split by row, and looked up rather than
    /// gathered. Rows are interleaved over the ranks by a hash, so that neither low nor strided ids
    /// favour one owner.
    ///
    /// In a single copy, rows are read in place and a look-up is not collective. Anywhere else ids
    /// go to their owners, and rows or partial sums come back. Gradients go to an accumulator of
    /// tables. That sends nothing before [`gw_accumulator_finish`], and then the ids and pooled
    /// gradients of all its tables at once.
    pub fn gw_lookup_gradients(lookup: *mut gw_lookup, output_gradient: *mut gw_tensor, table_gradient: *mut gw_tensor, sample_weight_gradient: *mut gw_tensor, stream: gw_stream) -> gw_status;

    /// Fills `options` with a rule's defaults. `size` is the size of the caller's struct. Thread
    /// safe.
    ///
    /// `options` is written.
    pub fn gw_rule_options_init(options: *mut gw_rule_options, size: u64, rule: gw_rule) -> gw_status;

    /// Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
    ///
    /// `options` is written.
    pub fn gw_optimizer_options_init(options: *mut gw_optimizer_options, size: u64) -> gw_status;

    /// Makes an optimizer with no parameter groups yet. Several may share a list.
    ///
    /// `options` may be null. `optimizer` is the caller's to release.
    pub fn gw_optimizer_create(parameters: *mut gw_parameters, options: *const gw_optimizer_options, optimizer: *mut *mut gw_optimizer) -> gw_status;

    /// Adds a group of committed parameters that are in no other group of this optimizer. Groups
    /// are numbered from 0. Collective if the optimizer is sharded.
    ///
    /// `indices` has `count` elements and may be null. `group` is written and may be null. May wait
    /// for other ranks, up to the deadline.
    pub fn gw_optimizer_add_group(optimizer: *mut gw_optimizer, rule: *const gw_rule_options, count: i32, indices: *const i32, group: *mut i32) -> gw_status;

    /// Reads a group's rule. The caller sets `rule->size`.
    ///
    /// `rule` is written.
    pub fn gw_optimizer_get_rule(optimizer: *const gw_optimizer, group: i32, rule: *mut gw_rule_options) -> gw_status;

    /// Changes a group's hyperparameters, as a learning-rate schedule does.
    pub fn gw_optimizer_set_rule(optimizer: *mut gw_optimizer, group: i32, rule: *const gw_rule_options) -> gw_status;

    /// Unscales, checks, clips and updates every parameter of the optimizer that has a gradient.
    /// The gradients are not changed. 16-bit weights have fp32 masters. All ranks apply the step or
    /// all skip it, and ranks whose options or hyperparameters differ get GW_ERROR_MISMATCH. An
    /// empty list is refused, unless there are other stages. Collective. The call may do all the
    /// work, and wait for other ranks, even with a request. A step that runs on a device completes
    /// as soon as it is queued on `stream`, or with GW_STREAM_NONE once it has ended.
    ///
    /// `request` is the caller's to release and may be null. May wait for other ranks, up to the
    /// deadline.
    pub fn gw_optimizer_step(optimizer: *mut gw_optimizer, stream: gw_stream, request: *mut *mut gw_request) -> gw_status;

    /// Describes the last step, waiting for a device to finish it; before the first, the loss
    /// scale.
    ///
    /// `report` is written.
    pub fn gw_optimizer_report(optimizer: *const gw_optimizer, report: *mut gw_step_report) -> gw_status;

    /// A read-only float32 scalar beside the weights, which each step sets to the next loss's
    /// scale. On a device, multiplying by it in the step's stream spares the wait for the report.
    ///
    /// `loss_scale` is the caller's to release.
    pub fn gw_optimizer_loss_scale(optimizer: *mut gw_optimizer, loss_scale: *mut *mut gw_tensor) -> gw_status;

    /// Sets the loss scale and its counters, when restoring them.
    pub fn gw_optimizer_set_loss_scale(optimizer: *mut gw_optimizer, loss_scale: f64, steps_since_growth: i32, skips_in_a_row: i32) -> gw_status;

    /// A writable view of a parameter's state, by torch's name for it: "exp_avg", "exp_avg_sq",
    /// "max_exp_avg_sq", "momentum_buffer" or "sum"; or "master". If the optimizer is sharded, it
    /// is this rank's slice, with one dimension. 8-bit state is all in one array of words,
    /// "packed".
    ///
    /// `state` is the caller's to release.
    pub fn gw_optimizer_state(optimizer: *mut gw_optimizer, index: i32, name: *const c_char, state: *mut *mut gw_tensor) -> gw_status;

    /// A copy on the host of what [`gw_optimizer_state`] views, or would view if it had 32 bits.
    ///
    /// `values` is the caller's to release.
    pub fn gw_optimizer_get_state(optimizer: *mut gw_optimizer, index: i32, name: *const c_char, values: *mut *mut gw_tensor) -> gw_status;

    /// Sets that state from values on the host, which have the copy's type, shape and strides.
    pub fn gw_optimizer_set_state(optimizer: *mut gw_optimizer, index: i32, name: *const c_char, values: *mut gw_tensor) -> gw_status;

    /// How many bits a parameter's state has for each number: 8, 32 or 64.
    ///
    /// `bits` is written.
    pub fn gw_optimizer_state_bits(optimizer: *const gw_optimizer, index: i32, bits: *mut i32) -> gw_status;

    /// Which of a parameter's elements, counted in storage order, this rank keeps state for. A
    /// table's are counted owner by owner: see [`gw_sharding_own_rows`].
    ///
    /// `begin` is written. `end` is written.
    pub fn gw_optimizer_slice(optimizer: *const gw_optimizer, index: i32, begin: *mut i64, end: *mut i64) -> gw_status;

    /// How many steps have updated a parameter.
    ///
    /// `steps` is written.
    pub fn gw_optimizer_get_steps(optimizer: *const gw_optimizer, index: i32, steps: *mut i64) -> gw_status;

    /// Sets a parameter's step count, when restoring its state.
    pub fn gw_optimizer_set_steps(optimizer: *mut gw_optimizer, index: i32, steps: i64) -> gw_status;

    /// Makes an empty description. `group` is every rank that holds a part of the model.
    ///
    /// `checkpoint` is the caller's to release.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_create(group: *mut gw_group, checkpoint: *mut *mut gw_checkpoint) -> gw_status;

    /// Adds the weights of a list. `prefix` may be empty.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_add_parameters(checkpoint: *mut gw_checkpoint, prefix: *const c_char, parameters: *mut gw_parameters) -> gw_status;

    /// Adds an optimizer's masters, moments, step counts, hyperparameters and loss scale.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_add_optimizer(checkpoint: *mut gw_checkpoint, prefix: *const c_char, optimizer: *mut gw_optimizer) -> gw_status;

    /// The same, but parameter `i` of the optimizer's list is saved and loaded under `names[i]`. A
    /// null entry leaves it out, as if it were in no group. Each member of a group needs an entry.
    ///
    /// `names` has `count` elements.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_add_optimizer_as(checkpoint: *mut gw_checkpoint, prefix: *const c_char, optimizer: *mut gw_optimizer, count: i32, names: *const *const c_char) -> gw_status;

    /// Adds any dense tensor with no gaps or overlaps, such as a batch norm's running mean.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_add_tensor(checkpoint: *mut gw_checkpoint, key: *const c_char, tensor: *mut gw_tensor) -> gw_status;

    /// Sets a UTF-8 value of the caller's own, such as the position in the data.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_set_value(checkpoint: *mut gw_checkpoint, key: *const c_char, value: *const c_char) -> gw_status;

    /// A value that was set or loaded, or null if there is none. Valid until the next set or load.
    ///
    /// `value` is written.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_get_value(checkpoint: *const gw_checkpoint, key: *const c_char, value: *mut *const c_char) -> gw_status;

    /// Saves to a folder that all ranks can reach. If it holds a checkpoint, that stays whole until
    /// the new one is complete and synced. Collective.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_save(checkpoint: *mut gw_checkpoint, folder: *const c_char) -> gw_status;

    /// The same, but it returns once this rank's part has been copied, and a thread writes the
    /// copy. The context's next save or load waits for that. If it failed, and no wait for
    /// `request` has said so, then that call fails in its place; at exit, the process does.
    /// Collective.
    ///
    /// `request` is the caller's to release. May wait for other ranks, up to the deadline.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_save_in_background(checkpoint: *mut gw_checkpoint, folder: *const c_char, request: *mut *mut gw_request) -> gw_status;

    /// Saves to the folder "step-" and `number` in `parent`, which is made if need be. Once that is
    /// whole, checkpoints with lower numbers are removed until `keep` are left, unless that is 0.
    /// With a `request`, it does so in the background. Collective.
    ///
    /// `request` is the caller's to release and may be null. May wait for other ranks, up to the
    /// deadline.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_save_numbered(checkpoint: *mut gw_checkpoint, parent: *const c_char, number: i64, keep: i32, request: *mut *mut gw_request) -> gw_status;

    /// The highest number of a whole checkpoint in `parent`, or -1 if there is none. Collective.
    ///
    /// `number` is written. May wait for other ranks, up to the deadline.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_find_latest(group: *mut gw_group, parent: *const c_char, number: *mut i64) -> gw_status;

    /// Lets later loads fill only the first rows of a tensor whose first dimension has grown. The
    /// others keep their weights, and get the initial state.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_allow_new_rows(checkpoint: *mut gw_checkpoint) -> gw_status;

    /// Loads what was added, whatever the ranks and sharding that saved it, and all values.
    /// Floating types are converted. A damaged or mismatched checkpoint is refused before anything
    /// changes. Collective.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_load(checkpoint: *mut gw_checkpoint, folder: *const c_char) -> gw_status;

    /// Opens the checkpoint in a folder, to look at it and read from it. As for a load, `folder`
    /// may also be a plain safetensors file, an index of several, or the folder that has one of
    /// those. Collective.
    ///
    /// `reader` is the caller's to release. May wait for other ranks, up to the deadline.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_reader_create(group: *mut gw_group, folder: *const c_char, reader: *mut *mut gw_checkpoint_reader) -> gw_status;

    /// How many tensors were saved.
    ///
    /// `count` is written.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_reader_count(reader: *const gw_checkpoint_reader, count: *mut i32) -> gw_status;

    /// Describes a saved checkpoint.
    ///
    /// `info` is written.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_reader_describe(reader: *const gw_checkpoint_reader, info: *mut gw_checkpoint_reader_info) -> gw_status;

    /// The key of a saved value. `index` is below their count. Valid until the reader is released.
    ///
    /// `key` is written.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_reader_value_key(reader: *const gw_checkpoint_reader, index: i32, key: *mut *const c_char) -> gw_status;

    /// Reads all of the checkpoint on this rank alone, and fails if any of it is damaged.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_reader_verify(reader: *mut gw_checkpoint_reader) -> gw_status;

    /// Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
    ///
    /// `options` is written.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_export_options_init(options: *mut gw_export_options, size: u64) -> gw_status;

    /// Writes the whole weights, without optimizer state, to `folder` as plain safetensors files
    /// with Hugging Face's names. It runs on this rank alone, in memory that does not grow with the
    /// tensors.
    ///
    /// `options` may be null. May wait for other ranks, up to the deadline.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_reader_export(reader: *mut gw_checkpoint_reader, folder: *const c_char, options: *const gw_export_options) -> gw_status;

    /// Describes a saved tensor. `index` is from 0 to below the count.
    ///
    /// `tensor` is written.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_reader_get(reader: *const gw_checkpoint_reader, index: i32, tensor: *mut gw_saved_tensor) -> gw_status;

    /// A saved value, or null if there is none. Valid until the reader is released.
    ///
    /// `value` is written.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_reader_get_value(reader: *const gw_checkpoint_reader, key: *const c_char, value: *mut *const c_char) -> gw_status;

    /// [`gw_checkpoint_load`] from a checkpoint that is open. A reader serves any number of calls,
    /// with any descriptions. Collective over the group of `checkpoint`.
    ///
    /// May wait for other ranks, up to the deadline.
    ///
    /// Checkpoints: Describe what belongs in a checkpoint, then save or load it as often as needed.
    /// An entry's key is its prefix followed by its name. Ranks that add the same key hold copies
    /// of the same thing, so give each pipeline stage a prefix of its own.
    pub fn gw_checkpoint_read(checkpoint: *mut gw_checkpoint, reader: *mut gw_checkpoint_reader) -> gw_status;

    /// Makes an empty message. Thread safe.
    ///
    /// `message` is the caller's to release.
    pub fn gw_message_create(message: *mut *mut gw_message) -> gw_status;

    /// Appends a tensor of any type, shape, strides and layout, or with null an explicit "none".
    ///
    /// `tensor` may be null.
    pub fn gw_message_add(message: *mut gw_message, tensor: *mut gw_tensor, flags: gw_entry_flags) -> gw_status;

    /// How many entries a message has.
    ///
    /// `count` is written.
    pub fn gw_message_count(message: *const gw_message, count: *mut i32) -> gw_status;

    /// An entry's tensor, or null for "none", and its flags. A received tensor is contiguous.
    ///
    /// `tensor` is the caller's to release. `flags` is written.
    pub fn gw_message_get(message: *mut gw_message, index: i32, tensor: *mut *mut gw_tensor, flags: *mut gw_entry_flags) -> gw_status;

    /// Removes all entries.
    pub fn gw_message_clear(message: *mut gw_message) -> gw_status;

    /// Fills `reply` with the gradients of `forward`'s entries, one for each; null means none. A
    /// gradient has its entry's type and shape, and is refused for an entry that needs none.
    ///
    /// `gradients` has `count` elements.
    pub fn gw_message_reply(forward: *const gw_message, count: i32, gradients: *const *mut gw_tensor, reply: *mut gw_message) -> gw_status;

    /// Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
    ///
    /// `options` is written.
    pub fn gw_channel_options_init(options: *mut gw_channel_options, size: u64) -> gw_status;

    /// Opens this end of the channel `name` to rank `peer` of `group`, without waiting for the
    /// other. With a `partition`, it is collective over that group, as is receiving. Aborting
    /// `group` aborts it.
    ///
    /// `options` may be null. `channel` is the caller's to release. May wait for other ranks, up to
    /// the deadline.
    pub fn gw_channel_create(group: *mut gw_group, peer: i32, name: *const c_char, options: *const gw_channel_options, channel: *mut *mut gw_channel) -> gw_status;

    /// Sends the entries that `message` has now. Leave their memory alone until the send has
    /// completed; a large one completes only as the peer receives it. Of a GW_TRANSIENT entry, what
    /// the peer does not take at once is copied. One thread may send while another receives.
    ///
    /// `request` is the caller's to release and may be null. May wait for other ranks, up to the
    /// deadline.
    pub fn gw_channel_send(channel: *mut gw_channel, message: *mut gw_message, stream: gw_stream, request: *mut *mut gw_request) -> gw_status;

    /// Replaces the entries of `message` with the next that the peer sent. If `forward` is given,
    /// they must be a reply to it, as [`gw_message_reply`] makes. They arrive in memory of the
    /// library's, ready for any stream, so the receive does not wait for `stream`.
    ///
    /// `forward` may be null. `request` is the caller's to release and may be null. May wait for
    /// other ranks, up to the deadline.
    pub fn gw_channel_receive(channel: *mut gw_channel, message: *mut gw_message, forward: *mut gw_message, stream: gw_stream, request: *mut *mut gw_request) -> gw_status;

    /// Makes the instructions of one rank. Only an interleaved or forward schedule takes more
    /// stages than ranks. Thread safe.
    ///
    /// `schedule` is the caller's to release.
    pub fn gw_schedule_create(kind: gw_schedule_kind, rank: i32, ranks: i32, stages: i32, microbatches: i32, schedule: *mut *mut gw_schedule) -> gw_status;

    /// How many instructions a schedule has. Thread safe.
    ///
    /// `count` is written.
    pub fn gw_schedule_count(schedule: *const gw_schedule, count: *mut i32) -> gw_status;

    /// Reads one of them. Thread safe.
    ///
    /// `instruction` is written.
    pub fn gw_schedule_get(schedule: *const gw_schedule, index: i32, instruction: *mut gw_instruction) -> gw_status;
}
