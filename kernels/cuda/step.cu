/* The small kernels of a step: those that describe it to the device, and that decide it. */
#include "kernels/cuda/step.h"

extern "C" {
#include "kernels/coefficients.h"
}

namespace gwi {
namespace {

struct word_buffer {
    uint64_t words[GWI_WRITE_BYTES / sizeof(uint64_t)];
};

__global__ void write_words(uint64_t *target, size_t count,
                            const __grid_constant__ word_buffer source) {
    GWI_EACH_ITEM (word, count)
        target[word] = source.words[word];
}

gw_status write(gwi_stream stream, void *target, const void *source, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(word_buffer)) {
        const size_t piece = bytes - at < sizeof(word_buffer) ? bytes - at : sizeof(word_buffer),
                     count = piece / sizeof(uint64_t);
        word_buffer next = {};
        memcpy(&next, static_cast<const char *>(source) + at, piece);
        GWI_TRY(launch<write_words>(stream, striding_blocks(count), STRIDING_THREADS,
                                    static_cast<uint64_t *>(target) + at / sizeof(uint64_t), count,
                                    next));
    }
    return GW_OK;
}

template <class Real>
GWI_ON_DEVICE void round_terms(gwi_device_terms *terms, const gwi_coefficients &given,
                               double factor) {
    *reinterpret_cast<terms_in<Real> *>(terms) = {rules<Real>::prepare_of(&given), Real(factor)};
}

/* The first parameter with such a gradient on any rank, or -1. */
GWI_ON_DEVICE int32_t take_non_finite(const gwi_device_step &step) {
    uint32_t highest = 0, *words = gwi_tally_words(step.tally);
    for (int rank = 0; step.tally->squares.non_finite && rank < step.ranks; rank++) {
        highest = words[rank] > highest ? words[rank] : highest;
        words[rank] = 0;
    }
    step.tally->squares.non_finite = 0;
    return int32_t(~highest);
}

/* One block: its first thread reaches the decision, and then all prepare the parts. */
__global__ void __launch_bounds__(STEP_THREADS)
    decide_step(const __grid_constant__ gwi_device_step step) {
    __shared__ gwi_exact_sum squares;
    __shared__ gwi_step_outcome outcome;
    gwi_device_tally *tally = step.tally;
    if (threadIdx.x < GWI_EXACT_DIGITS) {
        squares.digits[threadIdx.x] = tally->squares.digits[threadIdx.x];
        tally->squares.digits[threadIdx.x] = 0;
    }
    __syncthreads();

    if (threadIdx.x == 0) {
        squares.non_finite = tally->squares.non_finite;
        outcome = step.decided ? step.host_outcome : *step.outcome;
        const int32_t non_finite = take_non_finite(step);
        if (is_spoilt(step.inputs[0]) || is_spoilt(step.inputs[1])) {
            outcome.decision.skipped = true;
        } else if (!step.decided) {
            outcome.decision = gwi_decide_step(&outcome.scaler, &step.options, &squares);
            outcome.non_finite = non_finite;
            outcome.device_skips += outcome.decision.skipped;
        }
        *step.outcome = outcome;
        if (step.loss_scale)
            *step.loss_scale = float(outcome.scaler.loss_scale);
    }
    __syncthreads();

    GWI_EACH_ITEM (i, outcome.decision.skipped ? 0 : step.count) {
        const gwi_device_part &part = step.parts[i];
        const gw_rule_options *rule = &step.rules[part.group];
        const gwi_coefficients given =
            gwi_coefficients_at(rule, part.traits, ++step.steps[part.index]);
        const double factor = part.traits & GWI_ORTHOGONALISED ? 1
                              : rule->maximize                 ? -outcome.decision.factor
                                                               : outcome.decision.factor;
        if (part.dtype == GW_FLOAT64)
            round_terms<double>(&step.terms[i], given, factor);
        else
            round_terms<float>(&step.terms[i], given, factor);
    }
}

gw_status decide(gwi_stream stream, const gwi_device_step *step) {
    return launch<decide_step>(stream, 1, STEP_THREADS, *step);
}

} // namespace

const gwi_device_step_ops step_ops = {write, measure, decide, update, refresh};

} // namespace gwi
