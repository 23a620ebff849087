/*
 * Muon's stage, between a step's decision and its update. It moves the momentum on, and replaces
 * each part's gradient by its direction, which the usual pass then applies.
 *
 * Each matrix is orthogonalised once, whole, by one of the ranks that hold any copy of it. They
 * work in rounds of a matrix each, the dearest first. So all ranks end alike, whatever their BLAS.
 */
#pragma once

#include "core/optimizer/step.h"

/* Refuses a parameter that Muon cannot step, and loads the BLAS for where it lies. */
gw_status gwi_muon_admit(const gwi_parameter *parameter, const gw_rule_options *rule);

/* Makes all the room that the next function takes. */
gw_status gwi_muon_plan(gwi_step *step);
/* Once gradients are summed, and their factors final. A failure fails the group. Collective. */
gw_status gwi_muon_run(gwi_step *step);
void gwi_muon_free(gw_optimizer *optimizer);
