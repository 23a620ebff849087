/*
 * Gradwire: the work between backward() and the next forward() in distributed training.
 *
 * Handles are opaque and reference counted, and a child keeps its parent alive, so they may be
 * released in any order. A fallible call returns a gw_status; gw_last_error() then names the cause.
 * A refused call changes nothing, and outputs are set only on success.
 *
 * A handle that you pass stays yours: the library takes a reference of its own to any that it
 * keeps. Options, names, shapes, counts and lists of parameters are read during the call. A handle
 * that you are given is yours to release.
 *
 * One thread at a time may use a handle unless its function says otherwise. A parameter list, its
 * reducer and optimizers, and the checkpoints that hold them count as one handle. A call marked
 * "collective" must be made by every rank of the group, in the same order.
 *
 * Work on device memory starts after what `stream` holds when the call is made, and completes once
 * the device has finished it. The caller's current device is left as it was. A collective on device
 * memory may be launched by the calling thread, so even with a request the call may wait until all
 * ranks have made it, though not for any device. Ranks must make them in one order, across groups.
 *
 * In a forked child, inherited handles return GW_ERROR_STATE and releasing them does nothing.
 */
#ifndef GRADWIRE_H
#define GRADWIRE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Marks for binding generators. They mean nothing to a compiler. */
#define GW_API           /* an exported function */
#define GW_BLOCKING      /* may wait for other ranks, up to the deadline */
#define GW_OUT           /* written by the call */
#define GW_NULLABLE      /* may be null */
#define GW_OWNED         /* ownership moves: to the caller if GW_OUT, else to the library */
#define GW_LENGTH(count) /* an array of `count` elements */

/** The version of this header. */
enum { GW_VERSION_MAJOR = 0, GW_VERSION_MINOR = 2, GW_VERSION_PATCH = 0 };

/** Limits. Input past one is refused. */
enum {
    GW_MAX_DIMENSIONS = 16,         /**< dimensions of a tensor */
    GW_MAX_NAME = 1023,             /**< bytes in a name */
    GW_MAX_RANKS = 4096,            /**< ranks in a context */
    GW_MAX_MESSAGE_ENTRIES = 16384, /**< entries in a message */
    GW_MAX_FORWARD_PASSES = 1048576 /**< micro-batches times a rank's stages, in a schedule */
};

/* ---- Statuses ------------------------------------------------------------------------------- */

/** The result of a call, grouped by what the caller should do. */
typedef int32_t gw_status;
enum {
    GW_OK = 0,                /**< success */
    GW_PENDING = 1,           /**< not finished yet: wait again */
    GW_ERROR_ARGUMENT = 2,    /**< an argument or setting is wrong: fix the call */
    GW_ERROR_STATE = 3,       /**< the call is out of order: fix the sequence */
    GW_ERROR_UNSUPPORTED = 4, /**< valid, but not something Gradwire does */
    GW_ERROR_UNAVAILABLE = 5, /**< a back end is missing: install it or ask for another */
    GW_ERROR_MEMORY = 6,      /**< out of memory */
    GW_ERROR_SYSTEM = 7,      /**< the operating system or a back end refused */
    GW_ERROR_MISMATCH = 8,    /**< ranks disagree: fix the program */
    GW_ERROR_TIMEOUT = 9,     /**< the deadline passed while waiting for a rank */
    GW_ERROR_PEER = 10,       /**< a rank that was still needed has died or left */
    GW_ERROR_ABORTED = 11,    /**< a rank aborted the group */
    GW_ERROR_DIVERGED = 12,   /**< too many steps in a row had gradients that were not finite */
    GW_ERROR_CORRUPT = 13     /**< a checkpoint or a message is damaged, or of a newer format */
};

/** The name of a status, such as "GW_ERROR_TIMEOUT". The string is static. Thread safe. */
GW_API const char *gw_status_name(gw_status status);

/** The message of this thread's last failed call, valid until its next call. Thread safe. */
GW_API const char *gw_last_error(void);

/* ---- Handles and values --------------------------------------------------------------------- */

/** This process's part in a job: its links to the other ranks, and its threads. */
typedef struct gw_context gw_context;
/** An ordered set of ranks that run collectives together. */
typedef struct gw_group gw_group;
/** A dense or row-sparse array. */
typedef struct gw_tensor gw_tensor;
/** Asynchronous work. */
typedef struct gw_request gw_request;
/** The named parameters of a model, shared by its reducer and optimizers. */
typedef struct gw_parameters gw_parameters;
/** Averages the gradients of a parameter list while the backward pass runs. */
typedef struct gw_reducer gw_reducer;
/** A model's weights, of which several ranks hold a single copy between them. */
typedef struct gw_sharding gw_sharding;
/** Sums gradients over the ranks as they arrive, so that no rank keeps them all. */
typedef struct gw_accumulator gw_accumulator;
/** One look-up of ids in a sharded table, and what its backward pass needs. */
typedef struct gw_lookup gw_lookup;
/** Updates some or all parameters of a list from their gradients. */
typedef struct gw_optimizer gw_optimizer;
/** What to save to a folder, or to load from one. */
typedef struct gw_checkpoint gw_checkpoint;
/** A saved checkpoint, held open: later saves to its folder do not change what it gives. */
typedef struct gw_checkpoint_reader gw_checkpoint_reader;
/** A named, ordered, two-way connection between two ranks. */
typedef struct gw_channel gw_channel;
/** A list of tensors that a channel carries. */
typedef struct gw_message gw_message;
/** What one rank of a pipeline does in a step, as a list of instructions. */
typedef struct gw_schedule gw_schedule;

/** Adds a reference to a handle of any kind. Thread safe. */
GW_API gw_status gw_retain(void *handle);

/**
 * Drops a reference to a handle of any kind. Never waits for another rank, but for the flush that
 * an accumulator has in flight. Thread safe: a reducer or optimizer whose list is in use on another
 * thread is destroyed when that call returns.
 */
GW_API gw_status gw_release(GW_NULLABLE GW_OWNED void *handle);

/** An element type. */
typedef int32_t gw_dtype;
enum {
    GW_FLOAT64 = 1,
    GW_FLOAT32 = 2,
    GW_FLOAT16 = 3,
    GW_BFLOAT16 = 4,
    GW_INT8 = 5,
    GW_INT16 = 6,
    GW_INT32 = 7,
    GW_INT64 = 8,
    GW_UINT8 = 9,
    GW_UINT16 = 10,
    GW_UINT32 = 11,
    GW_UINT64 = 12,
    GW_BOOL = 13 /**< one byte */
};

/** How a tensor stores its elements. */
typedef int32_t gw_layout;
enum {
    GW_DENSE = 0, /**< every element */
    GW_SPARSE = 1 /**< some rows of the first dimension: int64 indices and a block of values */
};

/** Where a tensor's memory is. The values are DLPack's. */
typedef int32_t gw_device;
enum { GW_DEVICE_CPU = 1, GW_DEVICE_CUDA = 2 };

/** The device stream that orders a call: a cudaStream_t as an integer. Host memory ignores it. */
typedef int64_t gw_stream;
enum { GW_STREAM_NONE = -1 /**< no stream, which is not the default stream, 0 */ };

/* ---- The library ---------------------------------------------------------------------------- */

/** What this library is, and what it would use on this machine. The strings are static. */
typedef struct gw_library_info {
    uint64_t size;       /**< set by the caller to the size of this struct */
    const char *version; /**< such as "0.1.0" */
    const char *isa;     /**< the kernels in use: "scalar", "avx2", "avx512" or "neon" */
    int32_t threads;     /**< the threads that a lone rank would use */
    int32_t backends;    /**< how many back ends gw_backend_describe() knows */
    int64_t settings;    /**< how many variables gw_setting_describe() knows */
} gw_library_info;

/** Whether a back end works here. */
typedef struct gw_backend_info {
    uint64_t size;    /**< set by the caller to the size of this struct */
    const char *name; /**< such as "ucx"; static */
    /** Its version, or why it is missing; valid until the thread's next call. */
    const char *detail;
    int64_t available; /**< 1 or 0 */
} gw_backend_info;

/** An environment variable that the library reads. */
typedef struct gw_setting_info {
    uint64_t size;    /**< set by the caller to the size of this struct */
    const char *name; /**< such as "GRADWIRE_TIMEOUT"; static */
    /**
     * The value in force for a lone rank, such as "600", "off" or "auto". A secret is "hidden".
     * Valid until the thread's next call, or a change to the environment.
     */
    const char *value;
    int64_t is_set; /**< 1 if the variable is set and not empty; 0 if the value is the default */
} gw_setting_info;

/** The library's version, as major * 10000 + minor * 100 + patch. Thread safe. */
GW_API int32_t gw_version(void);

/** Describes the library. Thread safe. */
GW_API gw_status gw_library_describe(GW_OUT gw_library_info *info);

/** Describes back end `index`, loading it to find out. Thread safe. */
GW_API gw_status gw_backend_describe(int32_t index, GW_OUT gw_backend_info *info);

/** Describes setting `index`. A wrong value is GW_ERROR_ARGUMENT, with its name. Thread safe. */
GW_API gw_status gw_setting_describe(int32_t index, GW_OUT gw_setting_info *info);

/** Does one thread's part of a loop. A thread that comes late finds that others have done it. */
typedef void (*gw_worker_fn)(void *loop, int32_t worker);

/**
 * Calls `work(loop, i)` for each `i` below `workers`, side by side on threads of the caller's, and
 * returns 0 once those calls have returned. The same `i` should get the same thread each time,
 * which keeps memory near it. What is left out, the calling thread does afterwards. Any other
 * result declines the loop, which the library's own threads then run. It must not call Gradwire.
 */
typedef int32_t (*gw_parallel_for_fn)(void *user, int32_t workers, gw_worker_fn work, void *loop);

/**
 * Runs the kernels of the calling thread's later calls on threads that the program already has,
 * such as OpenMP's, which would otherwise spin on the cores that the library's threads need.
 * Results keep their bits. Null undoes it, and a child of fork() starts without it. Thread safe.
 */
GW_API gw_status gw_set_parallel_for(GW_NULLABLE gw_parallel_for_fn parallel_for,
                                     GW_NULLABLE void *user);

/* ---- Contexts ------------------------------------------------------------------------------- */

/** What carries data between ranks. */
typedef int32_t gw_transport;
enum {
    GW_TRANSPORT_AUTO = 0, /**< GRADWIRE_TRANSPORT, else shared memory on a host and UCX between */
    GW_TRANSPORT_SHM = 1,  /**< shared memory only: all ranks must be on one host */
    GW_TRANSPORT_UCX = 2   /**< UCX everywhere */
};

/**
 * An all-gather that the caller supplies. It copies every rank's `bytes` bytes at `mine` into
 * `all`, in rank order, and returns 0, or anything else on failure. It is called a few times, on
 * the calling thread, and only during gw_context_create().
 */
typedef int32_t (*gw_exchange_fn)(void *user, const void *mine, int64_t bytes, void *all);

/** How to join a job. */
typedef struct gw_context_options {
    uint64_t size;           /**< set by gw_context_options_init() */
    int32_t rank;            /**< this process's rank, or -1 to read the launcher's variables */
    int32_t ranks;           /**< how many ranks the job has, or -1 likewise */
    gw_transport transport;  /**< default GW_TRANSPORT_AUTO */
    int32_t threads;         /**< 0: GRADWIRE_THREADS, else this rank's share of the cores */
    double timeout;          /**< seconds to wait for a rank; 0: GRADWIRE_TIMEOUT, else 600 */
    const char *job;         /**< names the job on this host; null: from the launcher's variables */
    gw_exchange_fn exchange; /**< how ranks find each other; null: by the job's name */
    void *exchange_user;     /**< passed to `exchange` */
    /** "host:port" at which rank 0 listens for ranks of other hosts; null: GRADWIRE_RENDEZVOUS. */
    const char *rendezvous;
    /** What a rank must know to join at `rendezvous`; null: GRADWIRE_SECRET. */
    const char *secret;
    /** Such as "eth0", for data between hosts; null: GRADWIRE_INTERFACE, else it is found. */
    const char *network_interface;
    /** Seconds until another host's silent rank is lost; 0: GRADWIRE_HEARTBEAT, else 30. */
    double heartbeat;
} gw_context_options;

/** What a context chose. */
typedef struct gw_context_info {
    uint64_t size;         /**< set by the caller to the size of this struct */
    int32_t rank;          /**< this process's rank */
    int32_t ranks;         /**< ranks in the job */
    int32_t local_rank;    /**< this process's place among the ranks of its host */
    int32_t local_ranks;   /**< ranks on this host */
    int32_t hosts;         /**< hosts in the job */
    int32_t threads;       /**< threads that kernels use */
    double timeout;        /**< seconds that a wait for a rank may last */
    const char *transport; /**< "shm", "ucx" or "shm+ucx"; static */
    const char *isa;       /**< the kernels in use; static */
    int64_t cache_bytes;   /**< of all levels of cache, what one core can count on */
} gw_context_info;

/** Totals since a context was created. */
typedef struct gw_counters {
    uint64_t size;               /**< set by the caller to the size of this struct */
    int64_t bytes_sent;          /**< bytes sent to other ranks, or written into their memory */
    int64_t bytes_received;      /**< bytes received from other ranks, or read from their memory */
    int64_t collectives;         /**< collectives completed */
    int64_t skipped_steps;       /**< optimizer steps that were skipped */
    double wait_seconds;         /**< spent waiting for other ranks to reach a collective */
    int64_t slowest_rank;        /**< the job's rank that most of that time was spent on, or -1 */
    double slowest_rank_seconds; /**< how much of it */
    int64_t messages_sent;       /**< frames sent to other ranks, not counting NCCL's */
    int64_t connections;         /**< ranks that this one has connected to through UCX */
    int64_t window_bytes;        /**< memory that is held now to keep slow links full */
} gw_counters;

/** Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe. */
GW_API gw_status gw_context_options_init(GW_OUT gw_context_options *options, uint64_t size);

/**
 * Joins the job that gradwire run, torchrun, mpirun or srun started, or the one that `options`
 * describes. A lone process is a job of one rank. Collective.
 */
GW_API GW_BLOCKING gw_status gw_context_create(GW_NULLABLE const gw_context_options *options,
                                               GW_OUT GW_OWNED gw_context **context);

/** Describes a context. Thread safe. */
GW_API gw_status gw_context_describe(const gw_context *context, GW_OUT gw_context_info *info);

/** Reads a context's counters. Thread safe. */
GW_API gw_status gw_context_counters(const gw_context *context, GW_OUT gw_counters *counters);

/** The group of all ranks. Thread safe. */
GW_API gw_status gw_context_world(gw_context *context, GW_OUT GW_OWNED gw_group **group);

/** Closes the group of all ranks, as gw_group_close() does. Optional. Collective. */
GW_API GW_BLOCKING gw_status gw_context_close(gw_context *context);

/** Aborts every group of the context, as gw_group_abort() does. Thread safe. */
GW_API gw_status gw_context_abort(gw_context *context, GW_NULLABLE const char *reason);

/* ---- Groups --------------------------------------------------------------------------------- */

/** This process's rank in the group. Thread safe. */
GW_API gw_status gw_group_rank(const gw_group *group, GW_OUT int32_t *rank);

/** How many ranks the group has. Thread safe. */
GW_API gw_status gw_group_size(const gw_group *group, GW_OUT int32_t *ranks);

/** Which rank of the job the group's rank `rank` is. Thread safe. */
GW_API gw_status gw_group_job_rank(const gw_group *group, int32_t rank, GW_OUT int32_t *job_rank);

/**
 * Makes a group of the ranks that pass the same `color`, ordered by `key` and then by rank. A rank
 * that passes a negative color joins none and gets null. Collective.
 */
GW_API GW_BLOCKING gw_status gw_group_split(gw_group *group, int32_t color, int32_t key,
                                            GW_OUT GW_OWNED gw_group **part);

/**
 * Splits `group` into a grid: rank r has place r % `depth` in its pipeline, and its replicas are
 * the ranks with that place. Collective.
 */
GW_API GW_BLOCKING gw_status gw_group_grid(gw_group *group, int32_t depth,
                                           GW_OUT GW_OWNED gw_group **pipeline,
                                           GW_OUT GW_OWNED gw_group **replicas);

/**
 * Makes a group of the ranks of `group` that are still there, in their old order. `group` may have
 * failed; if not, its pending work fails, and it takes no more. Collective over the survivors, who
 * all get the same ranks or an error. A rank that does not call within the timeout is left out.
 * Survivors that do not outnumber the ranks which may only be out of reach get GW_ERROR_PEER; in a
 * tie the side with the lowest rank goes on.
 */
GW_API GW_BLOCKING gw_status gw_group_shrink(gw_group *group, GW_OUT GW_OWNED gw_group **survivors);

/** Waits until all ranks have finished their work in the group, then refuses more. Collective. */
GW_API GW_BLOCKING gw_status gw_group_close(gw_group *group);

/**
 * Fails the group's pending and later work, its reducers' included, on every rank, with
 * GW_ERROR_ABORTED and `reason`. Thread safe.
 */
GW_API gw_status gw_group_abort(gw_group *group, GW_NULLABLE const char *reason);

/* ---- Tensors -------------------------------------------------------------------------------- */

/** Frees wrapped memory. It runs inside a Gradwire call on a thread of the caller's. */
typedef void (*gw_deleter_fn)(void *user);

/** How to wrap the caller's memory. */
typedef struct gw_wrap_options {
    uint64_t size;         /**< set by gw_wrap_options_init() */
    gw_device device;      /**< default GW_DEVICE_CPU */
    int32_t device_index;  /**< which device of that kind */
    int64_t read_only;     /**< 1: calls that would write to the memory are refused */
    gw_deleter_fn deleter; /**< called once nothing uses the memory; may be null */
    void *deleter_user;    /**< passed to `deleter` */
} gw_wrap_options;

/** What a tensor holds. The pointers are valid until it is released or gets new rows. */
typedef struct gw_tensor_info {
    uint64_t size;          /**< set by the caller to the size of this struct */
    gw_dtype dtype;         /**< the element type */
    gw_layout layout;       /**< dense or sparse */
    gw_device device;       /**< where the memory is */
    int32_t device_index;   /**< which device of that kind */
    int32_t dimensions;     /**< the length of `shape` and `strides` */
    int32_t read_only;      /**< 1 if `data` must not be written */
    const int64_t *shape;   /**< for a sparse tensor, the shape of the whole table */
    const int64_t *strides; /**< in elements */
    int64_t elements;       /**< the product of `shape` */
    void *data;             /**< the first element; for a sparse tensor, its rows end to end */
    int64_t rows;           /**< sparse: how many rows are stored */
    const int64_t *indices; /**< sparse: the index of each stored row */
} gw_tensor_info;

/** Which of DLPack's two structs a pointer refers to. */
typedef int32_t gw_dlpack;
enum {
    GW_DLPACK_LEGACY = 0,   /**< DLManagedTensor */
    GW_DLPACK_VERSIONED = 1 /**< DLManagedTensorVersioned, major version 1 */
};

/** Allocates a dense row-major tensor of zeros. Thread safe. */
GW_API gw_status gw_tensor_create(gw_dtype dtype, int32_t dimensions,
                                  GW_LENGTH(dimensions) const int64_t *shape,
                                  GW_OUT GW_OWNED gw_tensor **tensor);

/**
 * Like gw_tensor_create(), in memory that the ranks of this host can map. When every rank passes
 * such a tensor to a reduction, they sum it in place with no copy. Thread safe.
 */
GW_API gw_status gw_tensor_create_shared(gw_context *context, gw_dtype dtype, int32_t dimensions,
                                         GW_LENGTH(dimensions) const int64_t *shape,
                                         GW_OUT GW_OWNED gw_tensor **tensor);

/** Makes a sparse tensor for a table of this shape, with no rows yet. Thread safe. */
GW_API gw_status gw_tensor_create_sparse(gw_dtype dtype, int32_t dimensions,
                                         GW_LENGTH(dimensions) const int64_t *shape,
                                         GW_OUT GW_OWNED gw_tensor **tensor);

/** Like gw_tensor_create() or gw_tensor_create_sparse(), on any device. Thread safe. */
GW_API gw_status gw_tensor_create_on(gw_device device, int32_t device_index, gw_layout layout,
                                     gw_dtype dtype, int32_t dimensions,
                                     GW_LENGTH(dimensions) const int64_t *shape,
                                     GW_OUT GW_OWNED gw_tensor **tensor);

/**
 * Copies between dense tensors of one type, shape and strides, with no gaps, wherever each lies.
 * Returns when the copy is done. Between two GPUs, `stream` is the target's.
 */
GW_API gw_status gw_tensor_copy(gw_tensor *source, gw_tensor *target, gw_stream stream);

/**
 * Adds `term` to the 16-bit `sum` without losing what rounding would: `master` keeps the sum in
 * float32. Where it does not round to `sum`, that replaces it. All three are dense, with no gaps,
 * and have one place, shape and strides. On a device the work is only queued.
 */
GW_API gw_status gw_tensor_accumulate(gw_context *context, gw_tensor *term, gw_tensor *sum,
                                      gw_tensor *master, gw_stream stream);

/** Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe. */
GW_API gw_status gw_wrap_options_init(GW_OUT gw_wrap_options *options, uint64_t size);

/**
 * Makes a dense tensor over the caller's memory, with no copy. `strides` are in elements; null
 * means row-major. `data` may be null only if there are no elements. Thread safe.
 */
GW_API gw_status gw_tensor_wrap(GW_NULLABLE void *data, gw_dtype dtype, int32_t dimensions,
                                GW_LENGTH(dimensions) const int64_t *shape,
                                GW_NULLABLE GW_LENGTH(dimensions) const int64_t *strides,
                                GW_NULLABLE const gw_wrap_options *options,
                                GW_OUT GW_OWNED gw_tensor **tensor);

/**
 * Points a sparse tensor at the caller's rows, with no copy. Rows may repeat and come in any
 * order. Gradwire never writes to these buffers; they must outlive their use.
 */
GW_API gw_status gw_tensor_wrap_rows(gw_tensor *tensor, int64_t rows,
                                     GW_LENGTH(rows) const int64_t *indices,
                                     GW_NULLABLE const void *values);

/**
 * Like gw_tensor_wrap_rows(), from contiguous tensors whose memory the sparse tensor keeps alive:
 * `indices` is int64 [rows] and `values` is [rows, ...].
 */
GW_API gw_status gw_tensor_set_rows(gw_tensor *tensor, gw_tensor *indices, gw_tensor *values);

/** Dense views of a sparse tensor's rows. They stay as they are when it gets new rows. */
GW_API gw_status gw_tensor_get_rows(gw_tensor *tensor, GW_OUT GW_OWNED gw_tensor **indices,
                                    GW_OUT GW_OWNED gw_tensor **values);

/** Describes a tensor. */
GW_API gw_status gw_tensor_describe(const gw_tensor *tensor, GW_OUT gw_tensor_info *info);

/** Makes a tensor over a DLPack one, with no copy. On success it owns `managed`. Thread safe. */
GW_API gw_status gw_tensor_from_dlpack(GW_OWNED void *managed, gw_dlpack kind,
                                       GW_OUT GW_OWNED gw_tensor **tensor);

/** Exports a dense tensor with no copy. The memory lives until the export's deleter is called. */
GW_API gw_status gw_tensor_to_dlpack(gw_tensor *tensor, gw_dlpack kind,
                                     GW_OUT GW_OWNED void **managed);

/* ---- Requests ------------------------------------------------------------------------------- */

/** A timeout for gw_request_wait(). */
enum { GW_UNTIL_DONE = -1 /**< until the work ends, which the context's deadline bounds */ };

/**
 * Waits up to `timeout` seconds and returns the work's status, or GW_PENDING if it is not done.
 * Zero polls. Until it is done the work's memory must be left alone: releasing a request does not
 * cancel it. Thread safe.
 */
GW_API GW_BLOCKING gw_status gw_request_wait(gw_request *request, double timeout);

/**
 * Makes later work in `stream` wait for the request, and returns once the request's own work is in
 * its device's streams. Work on host memory, and any with GW_STREAM_NONE, is waited for to its end.
 * The request may then be released, and keeps its tensors for as long as the device needs them. A
 * failure on the device frees the stream, fills the results with 0xff bytes, which are NaN, and is
 * reported by the group's next call. Thread safe.
 */
GW_API GW_BLOCKING gw_status gw_request_wait_stream(gw_request *request, gw_stream stream);

/**
 * A request that completes once the tensor's device has run the optimizer steps that are queued so
 * far, and all that its default stream holds. For host memory it is complete already.
 */
GW_API gw_status gw_tensor_ready(gw_tensor *tensor, GW_OUT GW_OWNED gw_request **request);

/**
 * Called about every 50 ms on a thread that has been waiting for another rank or for a device.
 * Returning 0 goes on waiting. Anything else aborts the group that the call waits in, so that the
 * call ends with GW_ERROR_ABORTED. Only thread-safe functions may be called from it, and
 * gw_request_wait() only with a timeout of 0. What it releases is destroyed after it has returned.
 */
typedef int32_t (*gw_interrupt_fn)(void *user);

/** Sets the calling thread's interrupt callback, or with null removes it. Thread safe. */
GW_API gw_status gw_set_interrupt(GW_NULLABLE gw_interrupt_fn interrupt, GW_NULLABLE void *user);

/**
 * For a library that is built on Gradwire: names the call that its user has made on this thread,
 * such as "optimizer.step()". Timeouts, mismatches and notices of a stall, on any rank, give that
 * name to the work that the thread starts from now on. Ranks need not agree on it. It has up to 31
 * bytes and is copied. Null or "" removes it. Thread safe.
 */
GW_API gw_status gw_set_call_name(GW_NULLABLE const char *name);

/* ---- Collectives ---------------------------------------------------------------------------- */
/*
 * Each starts the work and returns a request; with a null `request` it also waits for it. Work in
 * one group runs in the order it was started. Dense tensors must be contiguous and row-major.
 * All ranks' tensors are on the host, or all on GPUs, and a rank uses one GPU in a group.
 * Where there are per-rank counts, they are in elements, `ranks` is the group's size, and null
 * with `ranks` 0 means equal parts.
 */

/** How values from different ranks combine. */
typedef int32_t gw_reduction;
enum {
    GW_SUM = 1,  /**< integers wrap; for bool, "or" */
    GW_MEAN = 2, /**< floating point only */
    GW_MIN = 3,  /**< NaN wins */
    GW_MAX = 4   /**< NaN wins */
};

/**
 * Combines `tensor` across ranks, in place; all ranks end with the same bits. A sparse tensor
 * takes GW_SUM or GW_MEAN and gets new storage, with each touched row once, in ascending order.
 * Collective.
 */
GW_API GW_BLOCKING gw_status gw_all_reduce(gw_group *group, gw_tensor *tensor,
                                           gw_reduction reduction, gw_stream stream,
                                           GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/**
 * Combines `input` across ranks and leaves part r of the result in rank r's `output`, which may
 * be that part of `input`. Collective.
 */
GW_API GW_BLOCKING gw_status gw_reduce_scatter(gw_group *group, gw_tensor *input, gw_tensor *output,
                                               gw_reduction reduction, int32_t ranks,
                                               GW_NULLABLE GW_LENGTH(ranks) const int64_t *counts,
                                               gw_stream stream,
                                               GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/**
 * Joins every rank's `input` in `output`, in rank order. `input` may be this rank's part of
 * `output`. Collective.
 */
GW_API GW_BLOCKING gw_status gw_all_gather(gw_group *group, gw_tensor *input, gw_tensor *output,
                                           int32_t ranks,
                                           GW_NULLABLE GW_LENGTH(ranks) const int64_t *counts,
                                           gw_stream stream,
                                           GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/**
 * Sends part r of `input` to rank r, and puts what rank r sent in part r of `output`. Collective.
 */
GW_API GW_BLOCKING gw_status gw_all_to_all(gw_group *group, gw_tensor *input, gw_tensor *output,
                                           int32_t ranks,
                                           GW_NULLABLE GW_LENGTH(ranks) const int64_t *input_counts,
                                           GW_NULLABLE GW_LENGTH(ranks)
                                               const int64_t *output_counts,
                                           gw_stream stream,
                                           GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/** Copies rank `root`'s `tensor` to every other rank's. Collective. */
GW_API GW_BLOCKING gw_status gw_broadcast(gw_group *group, gw_tensor *tensor, int32_t root,
                                          gw_stream stream,
                                          GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/** Completes once every rank has started it. Collective. */
GW_API GW_BLOCKING gw_status gw_barrier(gw_group *group,
                                        GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/**
 * A barrier at the start of a collective call of the caller's own, such as a framework's save.
 * Ranks that give another `name`, of up to 31 bytes, get GW_ERROR_MISMATCH, which quotes both.
 * `flags` is a small int64 tensor on the host, which gets the largest of all ranks' values.
 * Collective.
 */
GW_API GW_BLOCKING gw_status gw_named_barrier(gw_group *group, const char *name,
                                              GW_NULLABLE gw_tensor *flags,
                                              GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/* ---- Parameter lists ------------------------------------------------------------------------ */
/*
 * Parameters are numbered from 0 in the order they were added. Where a call takes `count` and
 * `indices`, null `indices` means the first `count` parameters.
 */

/** What a gradient holds, as ranks share it. */
typedef int32_t gw_placement;
enum {
    GW_REPLICATED = 0, /**< the whole gradient, which is the same on every rank */
    GW_PARTIAL = 1     /**< this rank's term alone, not yet averaged: a step refuses it */
};

/** Makes an empty list for a model that every rank of `group` holds a copy of. */
GW_API gw_status gw_parameters_create(gw_group *group, GW_OUT GW_OWNED gw_parameters **parameters);

/**
 * Adds a parameter under a unique name. `weights` is a dense floating-point tensor with no gaps or
 * overlaps; its dimensions may be stored in any order. `gradient_layout` is that of its gradients.
 */
GW_API gw_status gw_parameters_add(gw_parameters *parameters, const char *name, gw_tensor *weights,
                                   gw_layout gradient_layout, GW_OUT GW_NULLABLE int32_t *index);

/**
 * Like gw_parameters_add(), for a parameter that is each rank's own, such as an expert: the ranks'
 * names and shapes may differ. It is never broadcast, reduced or sharded, and every rank's counts
 * in a gradient norm.
 */
GW_API gw_status gw_parameters_add_local(gw_parameters *parameters, const char *name,
                                         gw_tensor *weights, gw_layout gradient_layout,
                                         GW_OUT GW_NULLABLE int32_t *index);

/**
 * With GW_BFLOAT16, dense float32 gradients cross between hosts in that type. They are still summed
 * in float32, and all ranks get the same bits. Call it before the first commit, on all ranks alike.
 */
GW_API gw_status gw_parameters_set_wire_dtype(gw_parameters *parameters, gw_dtype dtype);

/**
 * Checks that all ranks added the same names, shapes, types and layouts, and makes those
 * parameters usable. More may be added and committed later. Collective.
 */
GW_API GW_BLOCKING gw_status gw_parameters_commit(gw_parameters *parameters);

/** How many parameters have been added. */
GW_API gw_status gw_parameters_count(const gw_parameters *parameters, GW_OUT int32_t *count);

/** The index of the parameter with this name. */
GW_API gw_status gw_parameters_find(const gw_parameters *parameters, const char *name,
                                    GW_OUT int32_t *index);

/** Copies rank `root`'s weights to every other rank. Collective. */
GW_API GW_BLOCKING gw_status
gw_parameters_broadcast(gw_parameters *parameters, int32_t root, gw_stream stream,
                        GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/**
 * Sets the gradients that optimizers read, until they are set again; a null entry means none. A
 * dense gradient has its weights' type, shape and strides. They count as GW_REPLICATED, on the
 * caller's word. It is refused for parameters that a reducer averages.
 */
GW_API gw_status gw_parameters_set_gradients(gw_parameters *parameters, int32_t count,
                                             GW_NULLABLE GW_LENGTH(count) const int32_t *indices,
                                             GW_LENGTH(count) gw_tensor *const *gradients);

/**
 * Sets weights, dense gradients or both by address, for frameworks that move them between steps.
 * Each address is of memory laid out as the parameter's weights, which the caller keeps alive. A
 * null array leaves that side as it is; a null entry in `gradients` means none.
 */
GW_API gw_status gw_parameters_bind(gw_parameters *parameters, int32_t count,
                                    GW_NULLABLE GW_LENGTH(count) const int32_t *indices,
                                    GW_NULLABLE GW_LENGTH(count) void *const *weights,
                                    GW_NULLABLE GW_LENGTH(count) void *const *gradients);

/**
 * Sets gradients together with their placement, for a framework that keeps track of it, whether or
 * not a reducer averages them. Each is its entry of `gradients`, else a dense one at its entry of
 * `addresses`, else none. A step on a GPU need not wait to hear of other ranks' replicated ones.
 */
GW_API gw_status gw_parameters_place_gradients(gw_parameters *parameters, int32_t count,
                                               GW_NULLABLE GW_LENGTH(count) const int32_t *indices,
                                               GW_NULLABLE GW_LENGTH(count)
                                                   gw_tensor *const *gradients,
                                               GW_NULLABLE GW_LENGTH(count) void *const *addresses,
                                               gw_placement placement);

/**
 * Checksums of weights and of gradients, for ranks to compare. They are 0 for a local parameter,
 * for fully sharded weights, and for a gradient that is absent or sharded. If `sample` is 0,
 * everything is read, and a device is waited for. Otherwise it is about 1 part in 512 of a large
 * model's host memory, and none of a device's: any 512 samples in a row cover all of it, or 16 MiB
 * of a larger sparse table. With null `gradients`, none is read.
 */
GW_API gw_status gw_parameters_checksums(gw_parameters *parameters, int32_t count,
                                         GW_NULLABLE GW_LENGTH(count) const int32_t *indices,
                                         uint64_t sample, gw_stream stream,
                                         GW_OUT GW_LENGTH(count) uint64_t *weights,
                                         GW_OUT GW_NULLABLE GW_LENGTH(count) uint64_t *gradients);

/** A parameter's gradient as optimizers will see it, or null if it has none. */
GW_API gw_status gw_parameters_gradient(gw_parameters *parameters, int32_t index,
                                        GW_OUT GW_OWNED gw_tensor **gradient);

/**
 * Says that each rank of `holders`, one in each of several pipeline stages, has a copy of this
 * parameter. Only the copy of its rank 0 counts in a gradient norm.
 */
GW_API gw_status gw_parameters_tie(gw_parameters *parameters, int32_t index, gw_group *holders);

/**
 * Replaces the gradient of each tied parameter with its sum over the holders. Call it once a step,
 * after any reducer has finished. Collective over each group of holders.
 */
GW_API GW_BLOCKING gw_status gw_parameters_sum_tied(gw_parameters *parameters, gw_stream stream);

/* ---- Reducers ------------------------------------------------------------------------------- */
/*
 * A window is the backward passes that lead to one step. In each, give the reducer the gradients
 * of earlier passes with gw_reducer_accumulate(), those of the last with gw_reducer_submit(), and
 * end with gw_reducer_finish(). A gradient that some ranks never gave counts as zero there; if no
 * rank gave it, the parameter has no gradient.
 *
 * A null `gradients` array, or a null entry, says that the parameter's gw_reducer_buffer() holds
 * its sum over the window so far.
 */

/** What a sum over ranks is divided by. */
typedef int32_t gw_divisor;
enum {
    GW_DIVIDE_BY_RANKS = 0,  /**< all ranks of the group */
    GW_DIVIDE_BY_ACTIVE = 1, /**< the ranks that still have data */
    GW_DIVIDE_BY_ONE = 2     /**< nothing: gradients are summed */
};

/** How a reducer works. All ranks must pass the same. */
typedef struct gw_reducer_options {
    uint64_t size;        /**< set by gw_reducer_options_init() */
    int64_t bucket_bytes; /**< dense gradients travel in buckets of about this size; 25 MiB */
    gw_divisor divisor;   /**< default GW_DIVIDE_BY_RANKS */
    int32_t require_all;  /**< 1: finishing without one of the gradients is an error; default 0 */
    /** 1: dense 16-bit gradients add up in their own type, and not in float32; default 0. */
    int64_t accumulate_in_16_bits;
} gw_reducer_options;

/** Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe. */
GW_API gw_status gw_reducer_options_init(GW_OUT gw_reducer_options *options, uint64_t size);

/**
 * Makes the reducer of the parameters committed so far, but for local ones. Buckets start from the
 * last parameter, the order in which a backward pass reaches them. Collective.
 */
GW_API GW_BLOCKING gw_status gw_reducer_create(gw_parameters *parameters,
                                               GW_NULLABLE const gw_reducer_options *options,
                                               GW_OUT GW_OWNED gw_reducer **reducer);

/**
 * Like gw_reducer_create(), for some parameters, in the order of the forward pass. The others, such
 * as frozen ones, take no room in its buckets. Collective.
 */
GW_API GW_BLOCKING gw_status gw_reducer_create_for(
    gw_parameters *parameters, GW_NULLABLE const gw_reducer_options *options, int32_t count,
    GW_NULLABLE GW_LENGTH(count) const int32_t *indices, GW_OUT GW_OWNED gw_reducer **reducer);

/** A dense parameter's place in its bucket. A gradient computed here is never copied. */
GW_API gw_status gw_reducer_buffer(gw_reducer *reducer, int32_t index,
                                   GW_OUT GW_OWNED gw_tensor **buffer);

/**
 * Adds gradients to the window's sums and sends nothing. Their memory may be reused at once; on a
 * device, by later work in `stream`.
 */
GW_API gw_status gw_reducer_accumulate(gw_reducer *reducer, int32_t count,
                                       GW_NULLABLE GW_LENGTH(count) const int32_t *indices,
                                       GW_NULLABLE GW_LENGTH(count) gw_tensor *const *gradients,
                                       gw_stream stream);

/**
 * Adds the window's last gradients of these parameters, in any order, and starts each bucket that
 * is now complete. Leave them alone until the window has finished: then each holds the average.
 */
GW_API gw_status gw_reducer_submit(gw_reducer *reducer, int32_t count,
                                   GW_NULLABLE GW_LENGTH(count) const int32_t *indices,
                                   GW_NULLABLE GW_LENGTH(count) gw_tensor *const *gradients,
                                   gw_stream stream);

/**
 * Says that these parameters' buffers are expected to hold the window's final sums, and with
 * `is_last` that no others are. It only saves time: through NCCL, buckets for a sharded optimizer
 * then start, and leave their buffers as they are. The gradients must still be given before the
 * window ends. Name one again whenever its buffer changes: it is then reduced anew. If one rank
 * passes `is_last`, all should do so before they wait for a whole device or for each other.
 */
GW_API gw_status gw_reducer_expect(gw_reducer *reducer, int32_t count,
                                   GW_NULLABLE GW_LENGTH(count) const int32_t *indices,
                                   int32_t is_last, gw_stream stream);

/** Ends the window. When this completes, the list's gradients are the averages. Collective. */
GW_API GW_BLOCKING gw_status gw_reducer_finish(gw_reducer *reducer, gw_stream stream,
                                               GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/**
 * Takes the place of a whole window on a rank that has run out of data. While
 * gw_reducer_active() then gives more than 0, step the optimizers and join again: weights and
 * optimizer state stay the same on all ranks. Collective.
 */
GW_API GW_BLOCKING gw_status gw_reducer_join(gw_reducer *reducer, gw_stream stream,
                                             GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/** How many ranks had data in the last finished window. */
GW_API gw_status gw_reducer_active(const gw_reducer *reducer, GW_OUT int32_t *ranks);

/** For each of the first `count` parameters, 1 if any rank gave it a gradient in that window. */
GW_API gw_status gw_reducer_used(const gw_reducer *reducer, int32_t count,
                                 GW_OUT GW_LENGTH(count) uint8_t *used);

/** Forgets what has been accumulated. Refused once a bucket of the window has started. */
GW_API gw_status gw_reducer_clear(gw_reducer *reducer);

/* ---- Full sharding -------------------------------------------------------------------------- */
/*
 * A sharded optimizer divides its state among the ranks. A sharding does the same for weights, and
 * an accumulator for gradients.
 *
 * Weights are in units, such as a model's layers. Gather a unit to compute with it, then drop it.
 * On the CPUs of one host, over shared memory, the ranks map a single copy: gathering costs nothing
 * and is not collective. Anywhere else each rank keeps its shard, and all ranks that share a copy
 * must gather the same units in the same order. If they do not, they get GW_ERROR_MISMATCH, which
 * names both units.
 */

/** For a sharding's `ranks`. */
enum { GW_EACH_HOST = -1 /**< as many ranks as each host has */ };

/** Where sharded weights lie. All ranks must pass the same, but for `device_index`. */
typedef struct gw_sharding_options {
    uint64_t size;        /**< set by gw_sharding_options_init() */
    gw_device device;     /**< where gathered weights are; default GW_DEVICE_CPU */
    int32_t device_index; /**< which device of that kind */
    /** Each so many consecutive ranks hold one copy; may be GW_EACH_HOST; default 0: all. */
    int32_t ranks;
    /** 1: shards of weights and gradients stay on the host, which updates them; default 0. */
    int32_t offload;
} gw_sharding_options;

/** How a sharding turned out. */
typedef struct gw_sharding_info {
    uint64_t size;          /**< set by the caller to the size of this struct */
    int32_t ranks;          /**< how many ranks hold one copy */
    int32_t is_single_copy; /**< 1: they map it, so all weights can be read at any time */
} gw_sharding_info;

/** Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe. */
GW_API gw_status gw_sharding_options_init(GW_OUT gw_sharding_options *options, uint64_t size);

/** Makes a sharding with no units yet. Collective. */
GW_API GW_BLOCKING gw_status gw_sharding_create(gw_group *group,
                                                GW_NULLABLE const gw_sharding_options *options,
                                                GW_OUT GW_OWNED gw_sharding **sharding);

/** Describes a sharding. */
GW_API gw_status gw_sharding_describe(const gw_sharding *sharding, GW_OUT gw_sharding_info *info);

/** Starts a unit. Errors call it `name`. Units are numbered from 0. */
GW_API gw_status gw_sharding_add_unit(gw_sharding *sharding, const char *name,
                                      GW_OUT GW_NULLABLE int32_t *unit);

/**
 * Adds a tensor to the newest unit. It has no gaps, and null `strides` are row-major. Unless it is
 * in a single copy, its type is floating-point. Tensors are numbered from 0, over all units.
 */
GW_API gw_status gw_sharding_add_tensor(gw_sharding *sharding, gw_dtype dtype, int32_t dimensions,
                                        GW_LENGTH(dimensions) const int64_t *shape,
                                        GW_NULLABLE GW_LENGTH(dimensions) const int64_t *strides,
                                        GW_OUT GW_NULLABLE int32_t *tensor);

/** Checks that all ranks added the same, and allocates it as zeros. No more can be. Collective. */
GW_API GW_BLOCKING gw_status gw_sharding_commit(gw_sharding *sharding);

/**
 * Makes a unit's weights whole, for work that `stream` gets next, and prefetches the unit that
 * followed it last time. A unit that is gathered already stays so. Collective.
 */
GW_API GW_BLOCKING gw_status gw_sharding_gather(gw_sharding *sharding, int32_t unit,
                                                gw_stream stream);

/**
 * One tensor of a gathered unit. In each gather a unit's tensors lie at the same distances from its
 * first, and any one keeps the memory of all. One that outlives the drop keeps its values, but does
 * not follow steps, unless it is in a single copy.
 *
 * A write reaches no other rank before gw_sharding_commit_writes(). A step refuses a single copy
 * that has such writes. Elsewhere they are not noticed, so never write without committing.
 */
GW_API gw_status gw_sharding_weights(gw_sharding *sharding, int32_t tensor,
                                     GW_OUT GW_OWNED gw_tensor **weights);

/**
 * Lets other units have a unit's memory, once `stream` has done what it holds now. Steps and loads
 * need all units dropped.
 */
GW_API gw_status gw_sharding_drop(gw_sharding *sharding, int32_t unit, gw_stream stream);

/**
 * Gives all ranks what rank `root` has written to some tensors, whose units are gathered, and drops
 * what the others have. Null `tensors` means the first `count`. Collective. With a `root` of -1 all
 * writes are dropped, and the next gather has the old values. All ranks must call it then too, but
 * none is waited for.
 */
GW_API GW_BLOCKING gw_status gw_sharding_commit_writes(gw_sharding *sharding, int32_t count,
                                                       GW_NULLABLE GW_LENGTH(count)
                                                           const int32_t *tensors,
                                                       int32_t root, gw_stream stream);

/**
 * Like gw_parameters_add(), for a tensor of a committed sharding. Only a sharded optimizer on the
 * same ranks can step it. A table's gradients are always sparse, and go to an accumulator. Another
 * tensor's can be sparse, or go to a reducer, only if all ranks map a single copy. Checkpoints save
 * and load it without gathering it.
 */
GW_API gw_status gw_parameters_add_sharded(gw_parameters *parameters, const char *name,
                                           gw_sharding *sharding, int32_t tensor,
                                           gw_layout gradient_layout,
                                           GW_OUT GW_NULLABLE int32_t *index);

/**
 * Makes an accumulator, which takes the place of the reducer for some dense parameters or some
 * tables. They are all of one sharding, or else all of none and in one place. The ranks hold a
 * single average of each gradient, which adds up in float32 for 16-bit types. Only a sharded
 * optimizer can step with it. A list may have several. Collective.
 */
GW_API GW_BLOCKING gw_status gw_accumulator_create(gw_parameters *parameters, int32_t count,
                                                   GW_NULLABLE GW_LENGTH(count)
                                                       const int32_t *indices,
                                                   GW_OUT GW_OWNED gw_accumulator **accumulator);

/**
 * Adds one backward pass's gradient of a parameter. Ranks may give different ones, in any order. It
 * may be held for a while: do not change it before gw_accumulator_finish().
 *
 * On the CPUs of one host, terms are summed by pass and then by rank. With over 8 MiB held, the
 * call waits for its turn, but goes on if other ranks stand still for 2 s.
 */
GW_API GW_BLOCKING gw_status gw_accumulator_add(gw_accumulator *accumulator, int32_t index,
                                                gw_tensor *gradient);

/**
 * Starts sending the gradients that are held to their owners, behind what `stream` holds now, and
 * lets go of those that the last call sent. Call it after each unit's backward pass. Collective,
 * except on the CPUs of one host; a rank that is in one of the next two calls takes part too.
 */
GW_API GW_BLOCKING gw_status gw_accumulator_flush(gw_accumulator *accumulator, gw_stream stream);

/**
 * Ends a backward pass, and sends all that is held. On the CPUs of one host it waits for no rank.
 * Elsewhere it waits until each is here, or in the next call.
 */
GW_API GW_BLOCKING gw_status gw_accumulator_end_pass(gw_accumulator *accumulator, gw_stream stream);

/**
 * Completes the sums, for work that `stream` gets next. The list's gradients are then the averages,
 * and a parameter that no rank gave one has none. Ranks may have made different numbers of passes.
 * More may follow, and add to the sums. Collective.
 */
GW_API GW_BLOCKING gw_status gw_accumulator_finish(gw_accumulator *accumulator, gw_stream stream);

/**
 * After gw_accumulator_finish(), this rank's shard of an average, with one dimension; or null if
 * there is no gradient. The caller may change it, as clipping does. On the CPUs of one host a
 * 16-bit type's is float32, and all ranks must step or pass a barrier before any starts a pass. A
 * table's has this rank's rows that were touched, and is float32 for a 16-bit type anywhere.
 */
GW_API gw_status gw_accumulator_shard(gw_accumulator *accumulator, int32_t index,
                                      GW_OUT GW_OWNED gw_tensor **shard);

/**
 * Forgets these parameters' gradients. Nothing else does, not even a step. It waits for no rank,
 * but all must call it equally often: one rank's terms cannot be taken out of a sum.
 */
GW_API gw_status gw_accumulator_clear(gw_accumulator *accumulator, int32_t count,
                                      GW_NULLABLE GW_LENGTH(count) const int32_t *indices);

/* ---- Tables --------------------------------------------------------------------------------- */
/*
 * A table is a tensor of a sharding that is split by row, and looked up rather than gathered. Rows
 * are interleaved over the ranks by a hash, so that neither low nor strided ids favour one owner.
 *
 * In a single copy, rows are read in place and a look-up is not collective. Anywhere else ids go to
 * their owners, and rows or partial sums come back. Gradients go to an accumulator of tables. That
 * sends nothing before gw_accumulator_finish(), and then the ids and pooled gradients of all its
 * tables at once.
 */

/** How the rows of a bag of ids combine. An empty bag gives zeros. */
typedef int32_t gw_pooling;
enum {
    GW_POOL_NONE = 0, /**< there are no bags: each id gives its row */
    GW_POOL_SUM = 1,
    GW_POOL_MEAN = 2,
    GW_POOL_MAX = 3 /**< of each column; the first of equal values gets the gradient */
};

/** How to look ids up. The fields follow torch's embedding and embedding_bag. */
typedef struct gw_lookup_options {
    uint64_t size;               /**< set by gw_lookup_options_init() */
    gw_pooling pooling;          /**< default GW_POOL_NONE */
    int32_t include_last_offset; /**< 1: the last offset ends the last bag; default 0 */
    /** This id gets no gradient, and a bag leaves it out; default -1: none. */
    int64_t padding_index;
    /** Rows with a larger norm are first scaled down to this, for good; default 0: never. */
    double max_norm;
    double norm_type; /**< the p of that norm, which may be infinity; default 2 */
    /** 1: it belongs to a training step, which its failure ends on all ranks; default 0. */
    int32_t is_training;
    /** 1: the gradient of the sample weights will be asked for; default 0. */
    int32_t trains_sample_weights;
} gw_lookup_options;

/**
 * Adds a table of floating-point rows, as a unit of its own with one tensor. The sharding must hold
 * one copy over all its ranks, and not be offloaded. Gathering the unit makes the whole table.
 */
GW_API gw_status gw_sharding_add_table(gw_sharding *sharding, const char *name, gw_dtype dtype,
                                       int64_t rows, int64_t width,
                                       GW_OUT GW_NULLABLE int32_t *unit,
                                       GW_OUT GW_NULLABLE int32_t *table);

/**
 * Sets a table's rows from `first` on to rank `root`'s `values`, so that it can be filled a slice
 * at a time. They are contiguous, on the host. Other ranks' `first` and `values` are ignored.
 * Collective.
 */
GW_API GW_BLOCKING gw_status gw_sharding_write_rows(gw_sharding *sharding, int32_t table,
                                                    int64_t first, GW_NULLABLE gw_tensor *values,
                                                    int32_t root, gw_stream stream);

/** The ids of the rows that this rank owns, in the order of its optimizer state: int64, ascending.
 */
GW_API gw_status gw_sharding_own_rows(const gw_sharding *sharding, int32_t table,
                                      GW_OUT GW_OWNED gw_tensor **ids);

/** Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe. */
GW_API gw_status gw_lookup_options_init(GW_OUT gw_lookup_options *options, uint64_t size);

/**
 * Describes a look-up, and reads nothing yet. All tensors are contiguous. `output` is where the
 * table is, and has its type and a row for each bag. The others are there or on the host.
 *
 * `ids` and `offsets` are int32 or int64. Each offset starts a bag; with null, the last dimension
 * of `ids` is one. Under GW_POOL_SUM, `sample_weights` may give each id a factor, of the table's
 * type.
 */
GW_API gw_status gw_lookup_create(gw_sharding *sharding, int32_t table, gw_tensor *ids,
                                  GW_NULLABLE gw_tensor *offsets,
                                  GW_NULLABLE gw_tensor *sample_weights, gw_tensor *output,
                                  GW_NULLABLE const gw_lookup_options *options,
                                  GW_OUT GW_OWNED gw_lookup **lookup);

/**
 * Runs look-ups, each once and all in one exchange. Ranks may pass different ones, or none. It lets
 * go of their tensors, and waits for a device to read the ids. Collective, but in a single copy
 * only with a `max_norm`, which all ranks must then have; without one it is thread safe there.
 *
 * An id or offset out of range is GW_ERROR_ARGUMENT, changes nothing, and leaves the group usable.
 * A collective call reports it on every rank. Otherwise, with `is_training`, every rank gets it
 * from the next gw_accumulator_finish() of tables, which this rank must therefore call too.
 */
GW_API GW_BLOCKING gw_status gw_sharding_look_up(gw_sharding *sharding, int32_t count,
                                                 GW_LENGTH(count) gw_lookup *const *lookups,
                                                 gw_stream stream);

/**
 * Like gw_accumulator_add(), for a look-up in parameter `index`, given the gradient of its output.
 * Do not change that before gw_accumulator_finish().
 */
GW_API gw_status gw_accumulator_add_lookup(gw_accumulator *accumulator, int32_t index,
                                           gw_lookup *lookup, gw_tensor *output_gradient);

/**
 * This rank's gradients from a look-up, given that of its output and before the table changes.
 * Either may be null. `table_gradient` is a sparse tensor of the table's type and shape, and gets a
 * row for each id: an accumulator has no need of it. The other is laid out as the sample weights.
 */
GW_API gw_status gw_lookup_gradients(gw_lookup *lookup, gw_tensor *output_gradient,
                                     GW_NULLABLE gw_tensor *table_gradient,
                                     GW_NULLABLE gw_tensor *sample_weight_gradient,
                                     gw_stream stream);

/* ---- Optimizers ----------------------------------------------------------------------------- */

/** An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows. */
typedef int32_t gw_rule;
enum {
    GW_ADAM = 1,            /**< weight decay is added to the gradient */
    GW_ADAMW = 2,           /**< weight decay is decoupled */
    GW_SPARSE_ADAM = 3,     /**< adds epsilon before the bias correction; no weight decay */
    GW_SGD = 4,             /**< with momentum, dampening and Nesterov's variant */
    GW_ADAGRAD = 5,         /**< one sum of squares for each element */
    GW_ROWWISE_ADAGRAD = 6, /**< one for each row of a table: of its mean square */
    GW_LION = 7,            /**< as in its paper, with sign(0) = 0 and decoupled decay */
    GW_MUON = 8             /**< momentum, orthogonalised matrix by matrix; decoupled decay */
};

/**
 * The rule and hyperparameters of a parameter group. Setting one that the rule lacks is refused.
 */
typedef struct gw_rule_options {
    uint64_t size;              /**< set by gw_rule_options_init() */
    gw_rule rule;               /**< the formula */
    int32_t maximize;           /**< 1: step up the gradient; default 0 */
    double learning_rate;       /**< default 0.001; Adagrad 0.01; Lion 0.0001 */
    double beta1;               /**< Adam and Lion; default 0.9 */
    double beta2;               /**< Adam 0.999; Lion 0.99 */
    double epsilon;             /**< Adam 1e-8; Adagrad 1e-10; Muon 1e-7 */
    double weight_decay;        /**< AdamW 0.01; Muon 0.1; else 0 */
    double momentum;            /**< SGD 0; Muon 0.95 */
    double dampening;           /**< SGD; default 0 */
    double learning_rate_decay; /**< Adagrad; default 0 */
    double initial_accumulator; /**< Adagrad; default 0 */
    int32_t nesterov;           /**< SGD 0; Muon 1 */
    int32_t amsgrad;            /**< Adam and AdamW; default 0 */
    /**
     * Adam, SGD and Lion: 8 keeps moments and masters in a byte each, but for small tensors and
     * float64. It cannot change later. Default 32, which 0 means too.
     */
    int64_t state_bits;
    double ns_a;      /**< Muon: a round maps singular value s to a s + b s^3 + c s^5; 3.4445 */
    double ns_b;      /**< Muon; default -4.775 */
    double ns_c;      /**< Muon; default 2.0315 */
    int32_t ns_steps; /**< Muon: rounds of the Newton-Schulz iteration; default 5 */
    /** Muon: 1 sizes the update as AdamW's, and 0, the default, by sqrt(max(1, rows / columns)). */
    int32_t match_rms_adamw;
    /**
     * Muon: a tensor is a stack of matrices, each of this many of its last dimensions. The first of
     * those counts the rows. Default 0: two of three, as for experts, and else all, as for filters.
     */
    int32_t matrix_dimensions;
    /** Muon: 1 if a matrix of two dimensions is [inputs, outputs], so its rows come second. */
    int32_t transposed;
} gw_rule_options;

/** Whether a step looks for gradients that are not finite, and is skipped if there are any. */
typedef int32_t gw_finite_check;
enum {
    GW_CHECK_AUTO = 0,   /**< with 16-bit gradients, loss scaling or clipping */
    GW_CHECK_ALWAYS = 1, /**< in every step */
    GW_CHECK_NEVER = 2   /**< refused with a dynamic loss scale */
};

/** What applies to a whole step. All ranks must pass the same. */
typedef struct gw_optimizer_options {
    uint64_t size;            /**< set by gw_optimizer_options_init() */
    double max_gradient_norm; /**< clip all gradients together to this L2 norm; default 0: never */
    double loss_scale;        /**< gradients are divided by this; default 1 */
    double growth_factor;     /**< of a dynamic loss scale; default 2 */
    double backoff_factor;    /**< of a dynamic loss scale, after a skipped step; default 0.5 */
    int32_t growth_interval;  /**< steps without a skip before it grows; default 2000 */
    int32_t dynamic_loss_scale;   /**< 1: `loss_scale` is only the first; default 0 */
    gw_finite_check finite_check; /**< default GW_CHECK_AUTO */
    int32_t max_skips; /**< this many skips in a row are GW_ERROR_DIVERGED; default 100; 0: never */
    /**
     * 1: each rank keeps state for its slice only, and the optimizer takes over the reduction of
     * its parameters from the list's reducer, so that no rank has their whole average. Adding a
     * group is then collective. Weights from gw_tensor_create_shared() are all-gathered with no
     * copy.
     */
    int32_t shard;
    /** 1: the weights are on a device, but masters and moments stay on the host; default 0. */
    int32_t offload;
    /** Ranks that hold the other parts of the model and share one norm and skip; may be null. */
    gw_group *stages;
    /** A dynamic loss scale backs off no further than this; default 0, which means 1. */
    double min_loss_scale;
} gw_optimizer_options;

/** What the last step did. */
typedef struct gw_step_report {
    uint64_t size;              /**< set by the caller to the size of this struct */
    int32_t skipped;            /**< 1 if it changed nothing */
    int32_t non_finite;         /**< the first parameter of this list with such a gradient, or -1 */
    double gradient_norm;       /**< unscaled and before clipping; NaN if it was not computed */
    double loss_scale;          /**< what to multiply the next loss by */
    int32_t steps_since_growth; /**< steps since the loss scale last changed */
    int32_t skips_in_a_row;     /**< skipped steps since the last one applied */
} gw_step_report;

/**
 * Fills `options` with a rule's defaults. `size` is the size of the caller's struct. Thread safe.
 */
GW_API gw_status gw_rule_options_init(GW_OUT gw_rule_options *options, uint64_t size, gw_rule rule);

/** Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe. */
GW_API gw_status gw_optimizer_options_init(GW_OUT gw_optimizer_options *options, uint64_t size);

/** Makes an optimizer with no parameter groups yet. Several may share a list. */
GW_API gw_status gw_optimizer_create(gw_parameters *parameters,
                                     GW_NULLABLE const gw_optimizer_options *options,
                                     GW_OUT GW_OWNED gw_optimizer **optimizer);

/**
 * Adds a group of committed parameters that are in no other group of this optimizer. Groups are
 * numbered from 0. Collective if the optimizer is sharded.
 */
GW_API GW_BLOCKING gw_status gw_optimizer_add_group(gw_optimizer *optimizer,
                                                    const gw_rule_options *rule, int32_t count,
                                                    GW_NULLABLE GW_LENGTH(count)
                                                        const int32_t *indices,
                                                    GW_OUT GW_NULLABLE int32_t *group);

/** Reads a group's rule. The caller sets `rule->size`. */
GW_API gw_status gw_optimizer_get_rule(const gw_optimizer *optimizer, int32_t group,
                                       GW_OUT gw_rule_options *rule);

/** Changes a group's hyperparameters, as a learning-rate schedule does. */
GW_API gw_status gw_optimizer_set_rule(gw_optimizer *optimizer, int32_t group,
                                       const gw_rule_options *rule);

/**
 * Unscales, checks, clips and updates every parameter of the optimizer that has a gradient. The
 * gradients are not changed. 16-bit weights have fp32 masters. All ranks apply the step or all skip
 * it, and ranks whose options or hyperparameters differ get GW_ERROR_MISMATCH. An empty list is
 * refused, unless there are other stages. Collective. The call may do all the work, and wait for
 * other ranks, even with a request. A step that runs on a device completes as soon as it is queued
 * on `stream`, or with GW_STREAM_NONE once it has ended.
 */
GW_API GW_BLOCKING gw_status gw_optimizer_step(gw_optimizer *optimizer, gw_stream stream,
                                               GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/** Describes the last step, waiting for a device to finish it; before the first, the loss scale. */
GW_API gw_status gw_optimizer_report(const gw_optimizer *optimizer, GW_OUT gw_step_report *report);

/**
 * A read-only float32 scalar beside the weights, which each step sets to the next loss's scale. On
 * a device, multiplying by it in the step's stream spares the wait for the report.
 */
GW_API gw_status gw_optimizer_loss_scale(gw_optimizer *optimizer,
                                         GW_OUT GW_OWNED gw_tensor **loss_scale);

/** Sets the loss scale and its counters, when restoring them. */
GW_API gw_status gw_optimizer_set_loss_scale(gw_optimizer *optimizer, double loss_scale,
                                             int32_t steps_since_growth, int32_t skips_in_a_row);

/**
 * A writable view of a parameter's state, by torch's name for it: "exp_avg", "exp_avg_sq",
 * "max_exp_avg_sq", "momentum_buffer" or "sum"; or "master". If the optimizer is sharded, it is
 * this rank's slice, with one dimension. 8-bit state is all in one array of words, "packed".
 */
GW_API gw_status gw_optimizer_state(gw_optimizer *optimizer, int32_t index, const char *name,
                                    GW_OUT GW_OWNED gw_tensor **state);

/** A copy on the host of what gw_optimizer_state() views, or would view if it had 32 bits. */
GW_API gw_status gw_optimizer_get_state(gw_optimizer *optimizer, int32_t index, const char *name,
                                        GW_OUT GW_OWNED gw_tensor **values);

/** Sets that state from values on the host, which have the copy's type, shape and strides. */
GW_API gw_status gw_optimizer_set_state(gw_optimizer *optimizer, int32_t index, const char *name,
                                        gw_tensor *values);

/** How many bits a parameter's state has for each number: 8, 32 or 64. */
GW_API gw_status gw_optimizer_state_bits(const gw_optimizer *optimizer, int32_t index,
                                         GW_OUT int32_t *bits);

/**
 * Which of a parameter's elements, counted in storage order, this rank keeps state for. A table's
 * are counted owner by owner: see gw_sharding_own_rows().
 */
GW_API gw_status gw_optimizer_slice(const gw_optimizer *optimizer, int32_t index,
                                    GW_OUT int64_t *begin, GW_OUT int64_t *end);

/** How many steps have updated a parameter. */
GW_API gw_status gw_optimizer_get_steps(const gw_optimizer *optimizer, int32_t index,
                                        GW_OUT int64_t *steps);

/** Sets a parameter's step count, when restoring its state. */
GW_API gw_status gw_optimizer_set_steps(gw_optimizer *optimizer, int32_t index, int64_t steps);

/* ---- Checkpoints ---------------------------------------------------------------------------- */
/*
 * Describe what belongs in a checkpoint, then save or load it as often as needed. An entry's key is
 * its prefix followed by its name. Ranks that add the same key hold copies of the same thing, so
 * give each pipeline stage a prefix of its own.
 */

/** Makes an empty description. `group` is every rank that holds a part of the model. */
GW_API gw_status gw_checkpoint_create(gw_group *group, GW_OUT GW_OWNED gw_checkpoint **checkpoint);

/** Adds the weights of a list. `prefix` may be empty. */
GW_API gw_status gw_checkpoint_add_parameters(gw_checkpoint *checkpoint, const char *prefix,
                                              gw_parameters *parameters);

/** Adds an optimizer's masters, moments, step counts, hyperparameters and loss scale. */
GW_API gw_status gw_checkpoint_add_optimizer(gw_checkpoint *checkpoint, const char *prefix,
                                             gw_optimizer *optimizer);

/**
 * The same, but parameter `i` of the optimizer's list is saved and loaded under `names[i]`. A null
 * entry leaves it out, as if it were in no group. Each member of a group needs an entry.
 */
GW_API gw_status gw_checkpoint_add_optimizer_as(gw_checkpoint *checkpoint, const char *prefix,
                                                gw_optimizer *optimizer, int32_t count,
                                                GW_LENGTH(count) const char *const *names);

/** Adds any dense tensor with no gaps or overlaps, such as a batch norm's running mean. */
GW_API gw_status gw_checkpoint_add_tensor(gw_checkpoint *checkpoint, const char *key,
                                          gw_tensor *tensor);

/** Sets a UTF-8 value of the caller's own, such as the position in the data. */
GW_API gw_status gw_checkpoint_set_value(gw_checkpoint *checkpoint, const char *key,
                                         const char *value);

/** A value that was set or loaded, or null if there is none. Valid until the next set or load. */
GW_API gw_status gw_checkpoint_get_value(const gw_checkpoint *checkpoint, const char *key,
                                         GW_OUT const char **value);

/**
 * Saves to a folder that all ranks can reach. If it holds a checkpoint, that stays whole until the
 * new one is complete and synced. Collective.
 */
GW_API GW_BLOCKING gw_status gw_checkpoint_save(gw_checkpoint *checkpoint, const char *folder);

/**
 * The same, but it returns once this rank's part has been copied, and a thread writes the copy. The
 * context's next save or load waits for that. If it failed, and no wait for `request` has said so,
 * then that call fails in its place; at exit, the process does. Collective.
 */
GW_API GW_BLOCKING gw_status gw_checkpoint_save_in_background(gw_checkpoint *checkpoint,
                                                              const char *folder,
                                                              GW_OUT GW_OWNED gw_request **request);

/**
 * Saves to the folder "step-" and `number` in `parent`, which is made if need be. Once that is
 * whole, checkpoints with lower numbers are removed until `keep` are left, unless that is 0. With a
 * `request`, it does so in the background. Collective.
 */
GW_API GW_BLOCKING gw_status
gw_checkpoint_save_numbered(gw_checkpoint *checkpoint, const char *parent, int64_t number,
                            int32_t keep, GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/** The highest number of a whole checkpoint in `parent`, or -1 if there is none. Collective. */
GW_API GW_BLOCKING gw_status gw_checkpoint_find_latest(gw_group *group, const char *parent,
                                                       GW_OUT int64_t *number);

/**
 * Lets later loads fill only the first rows of a tensor whose first dimension has grown. The others
 * keep their weights, and get the initial state.
 */
GW_API gw_status gw_checkpoint_allow_new_rows(gw_checkpoint *checkpoint);

/**
 * Loads what was added, whatever the ranks and sharding that saved it, and all values. Floating
 * types are converted. A damaged or mismatched checkpoint is refused before anything changes.
 * Collective.
 */
GW_API GW_BLOCKING gw_status gw_checkpoint_load(gw_checkpoint *checkpoint, const char *folder);

/**
 * Opens the checkpoint in a folder, to look at it and read from it. As for a load, `folder` may
 * also be a plain safetensors file, an index of several, or the folder that has one of those.
 * Collective.
 */
GW_API GW_BLOCKING gw_status gw_checkpoint_reader_create(
    gw_group *group, const char *folder, GW_OUT GW_OWNED gw_checkpoint_reader **reader);

/** How many tensors were saved. */
GW_API gw_status gw_checkpoint_reader_count(const gw_checkpoint_reader *reader,
                                            GW_OUT int32_t *count);

/** What a saved checkpoint has, beside its tensors. */
typedef struct gw_checkpoint_reader_info {
    uint64_t size;   /**< set by the caller to the size of this struct */
    int64_t version; /**< of its format; 0 for plain safetensors files */
    int64_t files;   /**< that hold data */
    int64_t bytes;   /**< in those */
    int64_t values;  /**< how many */
} gw_checkpoint_reader_info;

/** Describes a saved checkpoint. */
GW_API gw_status gw_checkpoint_reader_describe(const gw_checkpoint_reader *reader,
                                               GW_OUT gw_checkpoint_reader_info *info);

/** The key of a saved value. `index` is below their count. Valid until the reader is released. */
GW_API gw_status gw_checkpoint_reader_value_key(const gw_checkpoint_reader *reader, int32_t index,
                                                GW_OUT const char **key);

/** Reads all of the checkpoint on this rank alone, and fails if any of it is damaged. */
GW_API GW_BLOCKING gw_status gw_checkpoint_reader_verify(gw_checkpoint_reader *reader);

/** How weights are exported. */
typedef struct gw_export_options {
    uint64_t size;          /**< set by gw_export_options_init() */
    int64_t max_file_bytes; /**< more is split into files with an index; default 5 GB */
    int64_t dtype;          /**< the gw_dtype for floating tensors; default 0: each one's own */
} gw_export_options;

/** Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe. */
GW_API gw_status gw_export_options_init(GW_OUT gw_export_options *options, uint64_t size);

/**
 * Writes the whole weights, without optimizer state, to `folder` as plain safetensors files with
 * Hugging Face's names. It runs on this rank alone, in memory that does not grow with the tensors.
 */
GW_API GW_BLOCKING gw_status gw_checkpoint_reader_export(
    gw_checkpoint_reader *reader, const char *folder, GW_NULLABLE const gw_export_options *options);

/** A tensor of a saved checkpoint. The pointers are valid until the reader is released. */
typedef struct gw_saved_tensor {
    uint64_t size;        /**< set by the caller to the size of this struct */
    const char *key;      /**< its prefix and name */
    gw_dtype dtype;       /**< the element type */
    int32_t dimensions;   /**< the length of `shape` */
    const int64_t *shape; /**< of the whole tensor, even if it was saved in slices */
    int64_t is_state;     /**< 1 if it is an optimizer's state array */
} gw_saved_tensor;

/** Describes a saved tensor. `index` is from 0 to below the count. */
GW_API gw_status gw_checkpoint_reader_get(const gw_checkpoint_reader *reader, int32_t index,
                                          GW_OUT gw_saved_tensor *tensor);

/** A saved value, or null if there is none. Valid until the reader is released. */
GW_API gw_status gw_checkpoint_reader_get_value(const gw_checkpoint_reader *reader, const char *key,
                                                GW_OUT const char **value);

/**
 * gw_checkpoint_load() from a checkpoint that is open. A reader serves any number of calls, with
 * any descriptions. Collective over the group of `checkpoint`.
 */
GW_API GW_BLOCKING gw_status gw_checkpoint_read(gw_checkpoint *checkpoint,
                                                gw_checkpoint_reader *reader);

/* ---- Messages and channels ------------------------------------------------------------------ */

/** Flags of a message's entry. */
typedef int32_t gw_entry_flags;
enum {
    GW_NEEDS_GRADIENT = 1, /**< floating point only */
    GW_PARTITIONED = 2,    /**< each rank of the `partition` has a copy, and sends one slice */
    GW_TRANSIENT = 8, /**< a dense host tensor that may change once gw_channel_send() returns */
    GW_METADATA = 16  /**< it describes the other entries; the library only carries this flag */
};

/** Makes an empty message. Thread safe. */
GW_API gw_status gw_message_create(GW_OUT GW_OWNED gw_message **message);

/** Appends a tensor of any type, shape, strides and layout, or with null an explicit "none". */
GW_API gw_status gw_message_add(gw_message *message, GW_NULLABLE gw_tensor *tensor,
                                gw_entry_flags flags);

/** How many entries a message has. */
GW_API gw_status gw_message_count(const gw_message *message, GW_OUT int32_t *count);

/** An entry's tensor, or null for "none", and its flags. A received tensor is contiguous. */
GW_API gw_status gw_message_get(gw_message *message, int32_t index,
                                GW_OUT GW_OWNED gw_tensor **tensor, GW_OUT gw_entry_flags *flags);

/** Removes all entries. */
GW_API gw_status gw_message_clear(gw_message *message);

/**
 * Fills `reply` with the gradients of `forward`'s entries, one for each; null means none. A
 * gradient has its entry's type and shape, and is refused for an entry that needs none.
 */
GW_API gw_status gw_message_reply(const gw_message *forward, int32_t count,
                                  GW_LENGTH(count) gw_tensor *const *gradients, gw_message *reply);

/** How a channel works. */
typedef struct gw_channel_options {
    uint64_t size;             /**< set by gw_channel_options_init() */
    int64_t max_message_bytes; /**< a larger message is refused on arrival; default 16 GiB */
    gw_group *partition;       /**< this stage's tensor-parallel ranks; may be null */
    int64_t device_index; /**< the GPU on which tensors from a GPU arrive; -1: the current one */
} gw_channel_options;

/** Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe. */
GW_API gw_status gw_channel_options_init(GW_OUT gw_channel_options *options, uint64_t size);

/**
 * Opens this end of the channel `name` to rank `peer` of `group`, without waiting for the other.
 * With a `partition`, it is collective over that group, as is receiving. Aborting `group` aborts
 * it.
 */
GW_API GW_BLOCKING gw_status gw_channel_create(gw_group *group, int32_t peer, const char *name,
                                               GW_NULLABLE const gw_channel_options *options,
                                               GW_OUT GW_OWNED gw_channel **channel);

/**
 * Sends the entries that `message` has now. Leave their memory alone until the send has completed;
 * a large one completes only as the peer receives it. Of a GW_TRANSIENT entry, what the peer does
 * not take at once is copied. One thread may send while another receives.
 */
GW_API GW_BLOCKING gw_status gw_channel_send(gw_channel *channel, gw_message *message,
                                             gw_stream stream,
                                             GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/**
 * Replaces the entries of `message` with the next that the peer sent. If `forward` is given, they
 * must be a reply to it, as gw_message_reply() makes. They arrive in memory of the library's, ready
 * for any stream, so the receive does not wait for `stream`.
 */
GW_API GW_BLOCKING gw_status gw_channel_receive(gw_channel *channel, gw_message *message,
                                                GW_NULLABLE gw_message *forward, gw_stream stream,
                                                GW_OUT GW_OWNED GW_NULLABLE gw_request **request);

/* ---- Schedules ------------------------------------------------------------------------------ */

/** The order in which a pipeline's ranks work through the micro-batches. */
typedef int32_t gw_schedule_kind;
enum {
    GW_SCHEDULE_GPIPE = 1,       /**< all forward passes, then all backward passes */
    GW_SCHEDULE_1F1B = 2,        /**< one of each in turn, which bounds live activations */
    GW_SCHEDULE_INTERLEAVED = 3, /**< 1F1B with several stages on each rank */
    GW_SCHEDULE_ZERO_BUBBLE = 4, /**< 1F1B with weight gradients put off to fill idle time */
    GW_SCHEDULE_FORWARD = 5      /**< no backward pass */
};

/** What an instruction asks for. Sends and receives are only started; computing waits for them. */
typedef int32_t gw_action;
enum {
    GW_RECEIVE_ACTIVATIONS = 1, /**< from the previous stage */
    GW_FORWARD = 2,             /**< the stage's forward pass */
    GW_SEND_ACTIVATIONS = 3,    /**< to the next stage */
    GW_RECEIVE_GRADIENTS = 4,   /**< from the next stage */
    GW_BACKWARD = 5,            /**< the gradients of the stage's inputs and weights */
    GW_BACKWARD_INPUTS = 6,     /**< those of its inputs only */
    GW_BACKWARD_WEIGHTS = 7,    /**< those of its weights only */
    GW_SEND_GRADIENTS = 8       /**< to the previous stage */
};

/**
 * One instruction. Stage s runs on rank s modulo the ranks; each pair of stages needs a channel.
 */
typedef struct gw_instruction {
    uint64_t size;      /**< set by the caller to the size of this struct */
    gw_action action;   /**< what to do */
    int32_t stage;      /**< for which of this rank's stages */
    int32_t microbatch; /**< on which micro-batch */
    int32_t peer;       /**< the rank at the other end of a send or receive, else -1 */
} gw_instruction;

/**
 * Makes the instructions of one rank. Only an interleaved or forward schedule takes more stages
 * than ranks. Thread safe.
 */
GW_API gw_status gw_schedule_create(gw_schedule_kind kind, int32_t rank, int32_t ranks,
                                    int32_t stages, int32_t microbatches,
                                    GW_OUT GW_OWNED gw_schedule **schedule);

/** How many instructions a schedule has. Thread safe. */
GW_API gw_status gw_schedule_count(const gw_schedule *schedule, GW_OUT int32_t *count);

/** Reads one of them. Thread safe. */
GW_API gw_status gw_schedule_get(const gw_schedule *schedule, int32_t index,
                                 GW_OUT gw_instruction *instruction);

#ifdef __cplusplus
}
#endif

#endif
