// Fits a line to points of y = 3x + 1. Each rank has one point, so none could do it alone.
#include <gradwire.h>

#include <array>
#include <cstdio>
#include <memory>
#include <stdexcept>

namespace {

void check(gw_status status) {
    if (status != GW_OK)
        throw std::runtime_error(gw_last_error());
}

template <typename T> using Handle = std::unique_ptr<T, decltype(&gw_release)>;

// Calls a function whose last argument receives a handle.
template <typename T, typename Function, typename... Arguments>
Handle<T> make(Function function, Arguments... arguments) {
    T *made;
    check(function(arguments..., &made));
    return {made, gw_release};
}

using Line = std::array<float, 2>; // slope and intercept

Handle<gw_tensor> wrap(Line &line) {
    const int64_t count = line.size();
    return make<gw_tensor>(gw_tensor_wrap, line.data(), GW_FLOAT32, 1, &count, nullptr, nullptr);
}

void fit() {
    const auto context = make<gw_context>(gw_context_create, nullptr);
    const auto world = make<gw_group>(gw_context_world, context.get());
    gw_context_info job{};
    job.size = sizeof job;
    check(gw_context_describe(context.get(), &job));

    Line line{}, gradient{};
    const auto parameters = make<gw_parameters>(gw_parameters_create, world.get());
    check(gw_parameters_add(parameters.get(), "line", wrap(line).get(), GW_DENSE, nullptr));
    check(gw_parameters_commit(parameters.get()));
    const auto reducer = make<gw_reducer>(gw_reducer_create, parameters.get(), nullptr);
    const auto optimizer = make<gw_optimizer>(gw_optimizer_create, parameters.get(), nullptr);
    gw_rule_options sgd;
    check(gw_rule_options_init(&sgd, sizeof sgd, GW_SGD));
    sgd.learning_rate = 0.5;
    check(gw_optimizer_add_group(optimizer.get(), &sgd, 1, nullptr, nullptr));

    const auto wrapped = wrap(gradient);
    gw_tensor *const gradients[] = {wrapped.get()};
    const float x = 2.0F * job.rank / job.ranks - 1, y = 3 * x + 1;
    for (int step = 0; step < 200; step++) {
        const float error = line[0] * x + line[1] - y;
        gradient = {error * x, error};
        check(gw_reducer_submit(reducer.get(), 1, nullptr, gradients, GW_STREAM_NONE));
        check(gw_reducer_finish(reducer.get(), GW_STREAM_NONE, nullptr));
        check(gw_optimizer_step(optimizer.get(), GW_STREAM_NONE, nullptr));
    }
    std::printf("rank %d: y = %.3f x + %.3f\n", job.rank, line[0], line[1]);
}

} // namespace

int main() {
    try {
        fit();
    } catch (const std::exception &error) {
        std::fprintf(stderr, "fit: %s\n", error.what());
        return 1;
    }
}
