/* Lends torch's OpenMP threads to the library. */
#include "wrappers/python/extension/extension.h"

/* GNU's, LLVM's and Intel's runtimes all have these. */
static struct {
    void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
    int (*max_threads)(void);
    int (*thread_number)(void);
} openmp;

typedef struct {
    int32_t workers;
    gw_worker_fn work;
    void *loop;
} region;

static void run_region(void *data) {
    const region *self = data;
    const int worker = openmp.thread_number();
    if (worker < self->workers)
        self->work(self->loop, worker);
}

static int32_t parallel_for(void *Py_UNUSED(user), int32_t workers, gw_worker_fn work, void *loop) {
    /* As under torchrun's OMP_NUM_THREADS=1. The cores that torch leaves idle then count for more.
     */
    if (2 * openmp.max_threads() <= workers)
        return 1;
    /* Torch's whole team, since GNU's runtime would end the threads that a smaller one left out. */
    openmp.parallel(run_region, &(region){workers, work, loop}, 0, 0);
    return 0;
}

PyObject *gwp_lend_threads(PyObject *Py_UNUSED(module), PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "O&O&O&", gwp_address, &openmp.parallel, gwp_address,
                          &openmp.max_threads, gwp_address, &openmp.thread_number) ||
        !gwp_succeeded(gw_set_parallel_for(parallel_for, NULL)))
        return NULL;
    Py_RETURN_NONE;
}
