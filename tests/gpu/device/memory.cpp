/*
 * Memory that only the streams' threads can touch. A protection key does that exactly. Without
 * one, all of it is open to every thread while any stream is at work, and overruns may go unseen.
 *
 * No address is used twice, new memory holds NaNs, and a closed page follows each allocation.
 */
#include "tests/gpu/device/simulator.h"

#include <map>
#include <sys/mman.h>
#include <unistd.h>

using namespace simulator;

namespace {

enum : size_t { ARENA_BYTES = size_t(256) << 30, CARD_BYTES = size_t(4) << 30, ALIGNMENT = 256 };
enum : int { PINNED = -2, UNWRITTEN = 0xff };

struct allocation {
    size_t bytes;
    int card;
    bool freeing;
};

/* Only its figures. By card. */
struct pool {
    uint64_t used, reserved, threshold;
};

auto &pools = *new std::map<int, pool>;
auto &allocations = *new std::map<const char *, allocation>;
const size_t page = size_t(getpagesize());
const int key = setting("TEST_DEVICE_KEYS", 1) ? pkey_alloc(0, PKEY_DISABLE_ACCESS) : -1;

char *map_pages(void *at, size_t bytes, int protection) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    void *pages = mmap(at, bytes, protection, flags, -1, 0);
    if (pages == MAP_FAILED)
        misuse("cannot map %zu bytes", bytes);
    return static_cast<char *>(pages);
}

char *const arena = map_pages(nullptr, ARENA_BYTES, PROT_NONE);
std::atomic<size_t> arena_used, pinned_used;
std::mutex access_lock;
int accessors;
thread_local int own_accesses;

size_t round_up(size_t value, size_t unit) {
    return (value + unit - 1) / unit * unit;
}

/* Call with the lock held. */
allocation *find(const void *address, size_t bytes) {
    const char *start = static_cast<const char *>(address);
    auto after = allocations.upper_bound(start);
    if (after == allocations.begin())
        return nullptr;
    auto &[base, found] = *--after;
    return start < base + found.bytes && start + bytes <= base + found.bytes ? &found : nullptr;
}

void require_known(const void *address, size_t bytes, const char *role) {
    const std::lock_guard guard(lock);
    if (!find(address, bytes))
        misuse("%s, %zu bytes at %p, is not inside live device or pinned memory", role, bytes,
               address);
}

size_t take_pages(std::atomic<size_t> &used, size_t bytes) {
    const size_t taken = round_up(bytes, page) + page, offset = used.fetch_add(taken);
    if (offset + taken > ARENA_BYTES)
        misuse("its addresses have run out");
    return offset;
}

char *carve(size_t bytes) {
    const size_t padded = round_up(bytes, ALIGNMENT), mapped = round_up(bytes, page);
    const size_t offset = take_pages(arena_used, bytes);
    const memory_access open;
    if (key >= 0)
        pkey_mprotect(arena + offset, mapped, PROT_READ | PROT_WRITE, key);
    memset(arena + offset, UNWRITTEN, mapped);
    return arena + offset + mapped - padded;
}

void retire(char *memory, size_t bytes) {
    char *const end = memory + round_up(bytes, ALIGNMENT), *start = end - round_up(bytes, page);
    for (const char *at = start; at < end; at++) {
        if (at == memory && (at += bytes) == end)
            break;
        if (static_cast<unsigned char>(*at) != UNWRITTEN)
            misuse("byte %td of an allocation of %zu was written", at - memory, bytes);
    }
    map_pages(start, end - start, PROT_NONE);
    const std::lock_guard guard(lock);
    allocations.erase(memory);
}

size_t begin_freeing(void *memory, bool pinned) {
    const std::lock_guard guard(lock);
    const auto found = allocations.find(static_cast<char *>(memory));
    if (found == allocations.end() || found->second.freeing ||
        (found->second.card == PINNED) != pinned)
        misuse("%p was freed, but is not live %s memory", memory, pinned ? "pinned" : "device");
    found->second.freeing = true;
    (pinned ? counts.pinned_bytes : counts.bytes) -= found->second.bytes;
    pools[found->second.card].used -= found->second.bytes;
    return found->second.bytes;
}

void enlist(char *memory, size_t bytes, int card) {
    const std::lock_guard guard(lock);
    allocations[memory] = {bytes, card, false};
    counts.allocations++;
    (card == PINNED ? counts.pinned_bytes : counts.bytes) += bytes;
    counts.peak_bytes = std::max(counts.peak_bytes, counts.bytes);
    pool &from = pools[card];
    from.used += bytes;
    counts.mappings += card != PINNED && from.used > from.reserved;
    from.reserved = std::max(from.reserved, from.used);
}

int card_of(cudaMemPool_t pool) {
    return int(reinterpret_cast<intptr_t>(pool) - 1);
}

} // namespace

region simulator::reserve(size_t bytes) {
    return {map_pages(nullptr, bytes, PROT_NONE), bytes};
}

const region simulator::device_memory = {arena, ARENA_BYTES};
const region simulator::pinned_memory = reserve(ARENA_BYTES);

memory_access::memory_access() {
    if (key >= 0) {
        own_accesses++;
        pkey_set(key, 0);
        return;
    }
    const std::lock_guard guard(access_lock);
    accessors++;
    mprotect(arena, arena_used, PROT_READ | PROT_WRITE);
}

memory_access::~memory_access() {
    if (key >= 0) {
        pkey_set(key, --own_accesses ? 0 : PKEY_DISABLE_ACCESS);
        return;
    }
    const std::lock_guard guard(access_lock);
    if (--accessors == 0)
        mprotect(arena, arena_used, PROT_NONE);
}

int simulator::owner(const void *address, size_t bytes) {
    const std::lock_guard guard(lock);
    const allocation *found = find(address, bytes);
    return found && found->card != PINNED ? found->card : -1;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *properties) {
    *pool = reinterpret_cast<cudaMemPool_t>(intptr_t(properties->location.id) + 1);
    return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, int attribute, void *value) {
    const std::lock_guard guard(lock);
    if (attribute == cudaMemPoolAttrReleaseThreshold)
        pools[card_of(pool)].threshold = *static_cast<uint64_t *>(value);
    return cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, int attribute, void *value) {
    const std::lock_guard guard(lock);
    *static_cast<uint64_t *>(value) = pools[card_of(pool)].used;
    return attribute == cudaMemPoolAttrUsedMemCurrent ? cudaSuccess : cudaErrorInvalidValue;
}

/* The threshold counts memory that is in use too. */
void simulator::trim_pools() {
    for (auto &[card, each] : pools)
        each.reserved = std::max(each.used, std::min(each.reserved, each.threshold));
}

cudaError_t cudaMallocFromPoolAsync(void **memory, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
    if (const cudaError_t result = enqueue(stream, nullptr))
        return result;
    if (bytes > CARD_BYTES || failed_allocation.fires())
        return last_error = cudaErrorMemoryAllocation;
    char *made = carve(bytes);
    enlist(made, bytes, card_of(pool));
    *memory = made;
    return cudaSuccess;
}

cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream) {
    const size_t bytes = begin_freeing(memory, false);
    return enqueue(stream, task_of([=] { retire(static_cast<char *>(memory), bytes); }));
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned) {
    if (bytes > CARD_BYTES || failed_allocation.fires())
        return last_error = cudaErrorMemoryAllocation;
    char *made = const_cast<char *>(pinned_memory.start) + take_pages(pinned_used, bytes);
    map_pages(made, bytes, PROT_READ | PROT_WRITE);
    enlist(made, bytes, PINNED);
    *memory = memset(made, UNWRITTEN, bytes);
    return cudaSuccess;
}

/* The real one waits for the device too. */
cudaError_t cudaFreeHost(void *memory) {
    const size_t bytes = begin_freeing(memory, true);
    await_all_streams();
    const std::lock_guard guard(lock);
    allocations.erase(static_cast<char *>(memory));
    map_pages(memory, bytes, PROT_NONE);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *address) {
    const int card = owner(address, 0);
    *attributes = {card < 0 ? cudaMemoryTypeUnregistered : cudaMemoryTypeDevice, card};
    return cudaSuccess;
}

static cudaError_t queue_copy(void *target, const void *source, size_t bytes, cudaStream_t stream) {
    const char *from = static_cast<const char *>(source), *to = static_cast<char *>(target);
    if (from < to + bytes && to < from + bytes)
        misuse("the two sides of a copy of %zu bytes overlap", bytes);
    {
        const std::lock_guard guard(lock);
        counts.copies++;
        counts.copied_bytes += bytes;
    }
    const auto copy = [=] {
        require_known(source, bytes, "the source of a copy");
        require_known(target, bytes, "the target of a copy");
        memcpy(target, source, bytes);
    };
    return enqueue(stream, task_of(copy));
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t bytes, int,
                            cudaStream_t stream) {
    for (const int card : {owner(target, bytes), owner(source, bytes)})
        if (card >= 0 && card != current_card())
            misuse("a copy on card %d was given memory of card %d", current_card(), card);
    return queue_copy(target, source, bytes, stream);
}

cudaError_t cudaMemcpyPeerAsync(void *target, int target_card, const void *source, int source_card,
                                size_t bytes, cudaStream_t stream) {
    if (owner(target, bytes) != target_card || owner(source, bytes) != source_card)
        return last_error = cudaErrorInvalidValue;
    return queue_copy(target, source, bytes, stream);
}

cudaError_t cudaMemsetAsync(void *target, int value, size_t bytes, cudaStream_t stream) {
    const auto fill = [=] {
        require_known(target, bytes, "the target of a fill");
        memset(target, value, bytes);
    };
    return enqueue(stream, task_of(fill));
}
