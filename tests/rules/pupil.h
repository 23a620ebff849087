/* A model that takes a course, wherever it lies and however the ranks divide it. */
#pragma once

#include "tests/checkpoint/files.h"
#include "tests/rules/course.h"

typedef enum {
    GIVEN,    /* every rank is given the whole gradients */
    REDUCED,  /* they come from a reducer */
    SLICED,   /* and the optimizer is sharded */
    SCATTERED /* the weights are in shardings, and those with sparse gradients are tables */
} division;

typedef struct {
    gw_group *group;
    division division;
    int copy_ranks; /* a sharding's `ranks` */
    bool on_gpu, offloads_state, offloads_shards;
    bool has_tf32; /* a real GPU, which rounds the factors of fp32 products to 11 bits */
    int card;
    gw_stream stream; /* on a GPU */
} setting;

typedef struct {
    course course;
    setting setting;
    int rank, ranks;
    gw_tensor *plain[MOST_FORMS]; /* or null, and then it is a unit of a sharding */
    int32_t units[MOST_FORMS];
    /* By the layout of the gradients. */
    gw_sharding *shardings[2];
    gw_accumulator *accumulators[2];
    gw_parameters *list;
    gw_reducer *reducer;
    gw_optimizer *optimizer;
} pupil;

/* A group of this rank alone. Collective. */
gw_group *group_of_one(gw_group *group);
/* A tensor of zeros on the host. */
gw_tensor *form_tensor(const form *self);

pupil pupil_create(setting where, course plan);
void pupil_free(pupil *self);

/* Steps `first` to `last`. Unless GIVEN, each gradient is the sum of two passes on two ranks. */
void pupil_train(pupil *self, int first, int last);

/* Copies on the host, for the caller to release. The second is null if there is no such state. */
gw_tensor *pupil_weights(pupil *self, int index);
gw_tensor *pupil_state(pupil *self, int index, const char *name);
/* Overwrites weights, as a user would, and releases `values`. */
void pupil_write(pupil *self, int index, gw_tensor *values);
/* Zeros every eighth weight of each tensor. */
void pupil_mask(pupil *self);
/* Sets all state to what get_state gives for `from`, which may be itself. */
void pupil_take_state(pupil *self, pupil *from);

/* Of its weights and its optimizer, for the caller to release. */
gw_checkpoint *pupil_checkpoint(const pupil *self);
gw_status pupil_transfer(pupil *self, const test_path *folder, bool saving);

enum { STATE_NAMES = 5 };
extern const char *const state_names[STATE_NAMES];

/* Every bit of weights, step counts and this rank's state. `whole` is not divided. */
void pupil_expect_same(pupil *self, pupil *whole);
