/* What must hold wherever a model lies. The host's suite and tests/gpu/step/rules.c run these. */
#pragma once

#include "tests/rules/pupil.h"

/* Each stands for two arguments: a count and an array. */
#define SETTINGS(...) COUNT(((setting[]){__VA_ARGS__})), ((const setting[]){__VA_ARGS__})
#define LEGS(...)     COUNT(((leg[]){__VA_ARGS__})), ((const leg[]){__VA_ARGS__})

/* Each leg loads what the one before saved, trains, and saves. */
typedef struct {
    int ranks; /* the first so many of the job, which become the setting's group */
    setting setting;
    bool has_32_bits;
} leg;

/* packed_scenarios.c: the standard is the bits of one rank on the host. */
enum { PACKED_RULES = 7 };
gw_rule_options packed_rule_number(int number);
/* Dense and sparse tensors of every type, with odd sizes. */
course packed_course(gw_rule_options rule);
/* Mostly ordinary, and else not finite, denormal or huge. */
double wild_slope(uint64_t seed, int step, int64_t at);
void packed_agrees(course plan, int count, const setting *settings);
void packed_skips(setting where);
void packed_relay(test_rank *self, int count, const leg *legs);

/* muon_scenarios.c: the standard is the forecast. */
void muon_follows(setting where, course plan, int steps);
void muon_takes_every_shape(setting where);
/* Beside AdamW, with clipping, a loss scale, a skipped step, idle and local tensors. */
void muon_trains_a_model(setting where);
void muon_relay(test_rank *self, int count, const leg *legs);

/* checkpoint_scenarios.c: the standard is one rank on the host, into which the test copies. */
void save_while_training(test_rank *self, setting where);
void load_other_types(test_rank *self, leg from, leg to);
void load_into_new_rows(test_rank *self, leg from, leg to);
