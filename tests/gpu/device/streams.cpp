/* Streams and events. Each stream is a thread that dawdles at random. */
#include "tests/gpu/device/simulator.h"

#include <condition_variable>
#include <deque>
#include <fenv.h>
#include <map>
#include <memory>
#include <signal.h>
#include <thread>
#include <unistd.h>
#include <vector>

using namespace simulator;

/* One record of an event. */
struct mark {
    bool reached = false;
    std::condition_variable changed;
};

struct CUevent_st {
    int card;
    std::shared_ptr<mark> latest;
};

namespace {

/* Waits for `awaited`, runs `work` and reaches `reaches`. Each may be null. */
struct step {
    std::shared_ptr<mark> awaited, reaches;
    std::unique_ptr<task> work;
};

struct stream {
    int card;
    bool destroyed = false;
    std::deque<step> steps;
    std::condition_variable changed;
};

/* By handle. Never destroyed, since the threads outlive main(). */
auto &streams = *new std::map<intptr_t, std::shared_ptr<stream>>;
thread_local uint64_t random_state;
thread_local bool is_stream;
std::atomic<int> driver_locks;
/* What this thread's last call found pending, if that was a query. */
thread_local const mark *polled;

void dawdle() {
    const uint32_t draw = next_random();
    if (draw % 4 == 0)
        usleep(draw / 256 % (draw % 256 == 0 ? 3000 : 100));
}

void serve(std::shared_ptr<stream> self, intptr_t handle) {
    fesetenv(FE_DFL_ENV);
    is_stream = true;
    random_state = uint64_t(setting("TEST_DEVICE_SEED", 1)) << 32 ^ uint64_t(handle);
    std::unique_lock guard(lock);
    for (;;) {
        self->changed.wait(guard, [&] { return self->destroyed || !self->steps.empty(); });
        if (self->steps.empty())
            break;
        const step next = std::move(self->steps.front());
        self->steps.pop_front();
        if (next.awaited)
            next.awaited->changed.wait(guard, [&] { return next.awaited->reached; });
        if (next.work) {
            guard.unlock();
            dawdle();
            memory_access(), next.work->run();
            guard.lock();
        }
        if (next.reaches) {
            next.reaches->reached = true;
            next.reaches->changed.notify_all();
        }
    }
    streams.erase(handle);
}

void start(intptr_t handle, int card) {
    const auto made = streams[handle] = std::make_shared<stream>();
    made->card = card;
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread(serve, made, handle).detach();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

/* Handles 0 to 2 are CUDA's default streams: here, one stream for each card. */
stream *find(int card, cudaStream_t given) {
    intptr_t handle = reinterpret_cast<intptr_t>(given);
    if (handle >= 0 && handle <= 2 && !streams.count(handle = -1 - card))
        start(handle, card);
    const auto found = streams.find(handle);
    const bool usable =
        found != streams.end() && found->second->card == card && !found->second->destroyed;
    return usable ? found->second.get() : nullptr;
}

void push(stream &target, step next) {
    target.steps.push_back(std::move(next));
    target.changed.notify_one();
}

cudaError_t push(int card, cudaStream_t handle, step next) {
    polled = nullptr;
    if (broken)
        return cudaErrorLaunchFailure;
    stream *target = find(card, handle);
    if (!target)
        return cudaErrorInvalidResourceHandle;
    push(*target, std::move(next));
    return cudaSuccess;
}

} // namespace

uint32_t simulator::next_random() {
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return uint32_t(random_state >> 32);
}

cudaError_t simulator::enqueue_on(int card, cudaStream_t stream, task *work) {
    const std::lock_guard guard(lock);
    return push(card, stream, {nullptr, nullptr, std::unique_ptr<task>(work)});
}

cudaError_t simulator::enqueue(cudaStream_t stream, task *work) {
    return enqueue_on(current_card(), stream, work);
}

void simulator::await_stream(int card, cudaStream_t stream) {
    std::unique_lock guard(lock);
    const auto end = std::make_shared<mark>();
    if (push(card, stream, {nullptr, end, nullptr}) == cudaSuccess)
        end->changed.wait(guard, [&] { return end->reached; });
    counts.host_waits++;
    trim_pools();
}

void simulator::await_all_streams() {
    std::unique_lock guard(lock);
    std::vector<std::shared_ptr<mark>> ends;
    for (const auto &[handle, each] : streams)
        push(*each, {nullptr, ends.emplace_back(std::make_shared<mark>()), nullptr});
    for (const auto &end : ends)
        end->changed.wait(guard, [&] { return end->reached; });
    counts.host_waits++;
    trim_pools();
}

void simulator::synchronize_with_lock() {
    driver_locks++;
    await_all_streams();
    driver_locks--;
}

void simulator::await_driver() {
    while (driver_locks && !is_stream)
        usleep(200);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = *greatest = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned, int) {
    static intptr_t last_handle = 0x1000;
    const std::lock_guard guard(lock);
    start(++last_handle, current_card());
    counts.streams++;
    *stream = reinterpret_cast<cudaStream_t>(last_handle);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
    const std::lock_guard guard(lock);
    stream *target =
        reinterpret_cast<intptr_t>(handle) > 2 ? find(current_card(), handle) : nullptr;
    if (!target)
        misuse("stream %p, which was not created or is gone, was destroyed", (void *)handle);
    target->destroyed = true;
    target->changed.notify_one();
    counts.streams--;
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    const std::lock_guard guard(lock);
    counts.waits++;
    return push(current_card(), stream,
                {dropped_wait.fires() ? nullptr : event->latest, nullptr, nullptr});
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    const std::lock_guard guard(lock);
    *event = new CUevent_st{current_card(), nullptr};
    counts.events++;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    const std::lock_guard guard(lock);
    delete event;
    counts.events--;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    const std::lock_guard guard(lock);
    if (event->card != current_card())
        return cudaErrorInvalidResourceHandle;
    const auto next = std::make_shared<mark>();
    const cudaError_t result = push(event->card, stream, {nullptr, next, nullptr});
    if (result == cudaSuccess)
        event->latest = next;
    return result;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    const std::lock_guard guard(lock);
    counts.queries++;
    if (broken)
        return cudaErrorLaunchFailure;
    const bool reached = !event->latest || event->latest->reached;
    counts.host_waits += !reached && polled == event->latest.get();
    polled = reached ? nullptr : event->latest.get();
    return reached || early_report.fires() ? cudaSuccess : last_error = cudaErrorNotReady;
}
