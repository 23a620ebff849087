/* Opening, polling and aborting communicators. */
#include "kernels/device.h"
#include "tests/gpu/nccl/double.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

test_nccl_controls test_nccl;
static const char *_Atomic last_error = "";

void misuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    dprintf(STDERR_FILENO, "NCCL was misused: ");
    vdprintf(STDERR_FILENO, format, arguments);
    dprintf(STDERR_FILENO, "\n");
    va_end(arguments);
    abort();
}

gwi_nccl_result refuse(gwi_nccl_result result, const char *reason) {
    last_error = reason;
    return result;
}

const char *ncclGetLastError(gwi_nccl_handle handle) {
    (void)handle;
    return last_error;
}

const char *ncclGetErrorString(gwi_nccl_result result) {
    return result == GWI_NCCL_INVALID_ARGUMENT ? "invalid argument"
           : result == GWI_NCCL_INVALID_USAGE  ? "invalid usage"
                                               : "remote error";
}

gwi_nccl_result ncclGetVersion(int *version) {
    const char *text = getenv("TEST_NCCL_VERSION");
    *version = text ? (int)strtol(text, NULL, 10) : 22809;
    return GWI_NCCL_SUCCESS;
}

static void *device_symbol(const char *name) {
    void *module = dlopen(getenv("GRADWIRE_CUDA_MODULE"), RTLD_NOW | RTLD_NOLOAD);
    void *found = module ? dlsym(module, name) : NULL;
    if (!found)
        misuse("the double works only on the test device");
    return found;
}

const test_device_controls *device_controls(void) {
    return device_symbol(TEST_DEVICE_CONTROLS);
}

int current_card(void) {
    int card = -1;
    ((const gwi_device_entry *)device_symbol(GWI_DEVICE_ENTRY))->ops->current(&card);
    return card;
}

gwi_nccl_result ncclGetUniqueId(gwi_nccl_id *id) {
    const int file = memfd_create("nccl-double", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, sizeof(fabric)) != 0)
        misuse("cannot make shared memory: %m");
    *id = (gwi_nccl_id){0};
    (void)snprintf(id->bytes, sizeof id->bytes, "/proc/%d/fd/%d", getpid(), file);
    return GWI_NCCL_SUCCESS;
}

void enter(communicator *self) {
    if (atomic_exchange(&self->occupied, true) || self->aborted)
        misuse("a communicator was used by two threads at once, or after its abort");
}

gwi_nccl_result leave(communicator *self, gwi_nccl_result result) {
    self->occupied = false;
    return result;
}

bool is_non_blocking(void) {
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    return blocking && strcmp(blocking, "0") == 0;
}

static bool cards_differ(const communicator *self) {
    for (int rank = 0; rank < self->ranks; rank++)
        for (int other = 0; other < rank; other++)
            if (self->shared->cards[rank] == self->shared->cards[other])
                return false;
    return true;
}

/* Nothing can end this wait. */
static gwi_nccl_result meet(communicator *self) {
    if (self->shared && !test_nccl.stall_opening) {
        self->shared->cards[self->rank] = self->card;
        self->shared->processes[self->rank] = getpid();
        self->shared->joined++;
    }
    while (!self->shared || self->shared->joined < self->ranks)
        usleep(1000);
    test_nccl.opened++;
    return cards_differ(self) ? GWI_NCCL_SUCCESS
                              : refuse(GWI_NCCL_INVALID_USAGE, "Duplicate GPU detected");
}

/* Null if the rank that made the id has gone, which the real one would wait for as well. */
static fabric *map_fabric(const gwi_nccl_id *id) {
    const int file = open(id->bytes, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return NULL;
    fabric *shared = lseek(file, 0, SEEK_END) == sizeof *shared
                         ? mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                         : MAP_FAILED;
    close(file);
    return shared == MAP_FAILED ? NULL : shared;
}

gwi_nccl_result ncclCommInitRank(gwi_nccl_handle *handle, int ranks, gwi_nccl_id id, int rank) {
    if (rank < 0 || rank >= ranks || ranks > MOST_RANKS)
        return refuse(GWI_NCCL_INVALID_ARGUMENT, "no such rank");
    if (current_card() < 0)
        misuse("a thread with no current card would open it on card 0");
    communicator *self = *handle = malloc(sizeof *self);
    char own[32];
    const int length = snprintf(own, sizeof own, "/proc/%d/fd/", getpid());
    const bool made_id = strncmp(id.bytes, own, (size_t)length) == 0;
    *self = (communicator){.shared = map_fabric(&id),
                           .rank = rank,
                           .ranks = ranks,
                           .card = current_card(),
                           .file = made_id ? (int)strtol(id.bytes + length, NULL, 10) : -1,
                           .references = 1};
    self->state = meet(self);
    return is_non_blocking() ? GWI_NCCL_IN_PROGRESS : self->state;
}

gwi_nccl_result ncclCommGetAsyncError(gwi_nccl_handle handle, gwi_nccl_result *state) {
    enter(handle);
    *state = handle->state;
    if (handle->held_back) {
        handle->state = launch(handle->held_back);
        handle->held_back = NULL;
    }
    return leave(handle, GWI_NCCL_SUCCESS);
}

void let_go(communicator *self) {
    if (--self->references)
        return;
    if (self->shared)
        munmap(self->shared, sizeof *self->shared);
    if (self->file >= 0)
        close(self->file);
    free(self);
}

/* Kernels may outlast the call, and the other ranks hear nothing. */
gwi_nccl_result ncclCommAbort(gwi_nccl_handle handle) {
    enter(handle);
    handle->aborted = true;
    test_nccl.aborted++;
    let_go(handle);
    while (test_nccl.hang_abort)
        pause();
    return GWI_NCCL_SUCCESS;
}
