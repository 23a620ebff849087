/* What the files of the NCCL double share. tests/gpu/README.md says how it behaves. */
#pragma once

#include "tests/gpu/device/controls.h"
#include "tests/gpu/nccl/controls.h"
#include "transport/nccl/abi.h"

#include <pthread.h>
#include <stdint.h>

#define EXPORTED                __attribute__((visibility("default")))
#define DECLARE_CALL(name, ...) EXPORTED gwi_nccl_result name(__VA_ARGS__);
#define DECLARE_TEXT(name, ...) EXPORTED const char *name(__VA_ARGS__);
GWI_NCCL_CALLS(DECLARE_CALL)
GWI_NCCL_TEXTS(DECLARE_TEXT)
EXPORTED extern test_nccl_controls test_nccl;

enum { MOST_RANKS = 12, PIPE_BYTES = 256 << 10, KEPT_PLACES = 1024 };

/* Bytes from one rank to another. */
typedef struct {
    _Atomic uint64_t written, read;
    char data[PIPE_BYTES];
    /* The writer's launches with the reader, and where the latest came among all of theirs. */
    _Atomic uint64_t launches, places[KEPT_PLACES];
} rank_pipe;

/* In memory that the ranks of a communicator share. */
typedef struct {
    atomic_int joined;
    int cards[MOST_RANKS], processes[MOST_RANKS];
    atomic_bool connected[MOST_RANKS]
                         [MOST_RANKS]; /* the first rank has made a call with the second */
    rank_pipe pipes[MOST_RANKS][MOST_RANKS];
} fabric;

typedef struct ncclComm {
    fabric *shared;
    int rank, ranks, card, file;
    _Atomic gwi_nccl_result state;
    atomic_bool aborted, occupied;
    atomic_int references;    /* the handle, and each kernel that has not ended */
    struct kernel *held_back; /* the launch that is in progress, with NCCL_COMM_BLOCKING=0 */
} communicator;

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST, SEND, RECEIVE } call_kind;

/* What must match between the two ends. */
typedef struct {
    uint64_t count;
    int32_t kind, type, reduction, root;
} signature;

typedef struct {
    signature what;
    const char *input;
    char *output;
    int peer;
} call;

/* The calls of one group: all collectives, or all sends and receives. */
typedef struct kernel {
    communicator *owner;
    gwi_nccl_stream stream;
    int count;
    call *calls;
    uint64_t turn; /* among this process's kernels on its card */
} kernel;

/* For what hangs or corrupts memory in the real NCCL. */
__attribute__((format(printf, 1, 2), noreturn)) void misuse(const char *format, ...);
/* Keeps the reason for ncclGetLastError(). */
gwi_nccl_result refuse(gwi_nccl_result result, const char *reason);

const test_device_controls *device_controls(void);
int current_card(void);
size_t type_bytes(int type);

/* Around each call on a communicator. */
void enter(communicator *self);
gwi_nccl_result leave(communicator *self, gwi_nccl_result result);
void let_go(communicator *self);

/* With NCCL_COMM_BLOCKING=0. */
bool is_non_blocking(void);
/* Connects to the kernel's peers if need be, and puts it in its stream. Takes it over. */
gwi_nccl_result launch(kernel *work);
/* Around a kernel's work: a card runs them one at a time, in the order of their launches. */
void await_turn(const kernel *work);
void end_turn(const kernel *work);

/* Runs on the stream's thread, and frees the kernel. */
void run_kernel(void *user);
