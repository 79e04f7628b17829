// Runs a grid on one CPU thread, and checks each access that a kernel makes.
// A block's threads are coroutines that yield at barriers. They switch with _longjmp, since
// swapcontext makes a system call each time.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "grid.h"

Dim3 gridDim, blockDim, blockIdx, threadIdx;

// The bounds of this library in memory. Stacks, the parameter and __shared__ variables lie inside.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace {
constexpr const char* DIVERGENT_BARRIER = "divergent __syncthreads";

struct Coroutine {
    alignas(16) char stack[16384];
    jmp_buf entry_point;
    jmp_buf resume_point;
    bool is_done;
};

Coroutine coroutines[MAX_BLOCK_SIZE];
Coroutine* current_coroutine;
jmp_buf scheduler;
void (*task)();
void (*kernel_body)(const void*);
alignas(16) char kernel_parameter[4096];
bool are_barriers_allowed;
const char* fault;

const std::vector<AddressRange>* allowed_ranges;
constexpr unsigned RECENT_COUNT = 4;
AddressRange recent_ranges[RECENT_COUNT];
unsigned next_recent_index;

void switch_to(jmp_buf target, jmp_buf return_point) {
    if (!_setjmp(return_point)) _longjmp(target, 1);
}

[[noreturn]] void abort_kernel(const char* reason) {
    fault = reason;
    _longjmp(scheduler, 1);
}

void run_coroutine() {
    // Every task starts here, so the jump target is saved in this frame, which never returns.
    if (!_setjmp(current_coroutine->entry_point)) _longjmp(scheduler, 1);
    task();
    current_coroutine->is_done = true;
    _longjmp(scheduler, 1);
}

// Runs `coroutine` on its own stack until it has saved its `entry_point`.
void initialize_coroutine(Coroutine& coroutine) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = coroutine.stack;
    context.uc_stack.ss_size = sizeof coroutine.stack;
    context.uc_link = nullptr;
    makecontext(&context, run_coroutine, 0);
    current_coroutine = &coroutine;
    if (!_setjmp(scheduler)) setcontext(&context);
}

// Odd blocks run their threads in reverse, to expose code that depends on thread order.
unsigned get_thread_index(unsigned index) {
    return blockIdx.x % 2 ? blockDim.x - 1 - index : index;
}

void resume_thread(unsigned index, jmp_buf target) {
    threadIdx.x = get_thread_index(index);
    current_coroutine = &coroutines[index];
    switch_to(target, scheduler);
}

void start_thread(unsigned index, void (*new_task)()) {
    task = new_task;
    coroutines[index].is_done = false;
    resume_thread(index, coroutines[index].entry_point);
}

void run_one_thread() {
    kernel_body(kernel_parameter);
}

void run_remaining_threads() {
    for (unsigned index = 1; index < blockDim.x; ++index) {
        threadIdx.x = get_thread_index(index);
        run_one_thread();
    }
}

void run_block() {
    are_barriers_allowed = true;
    start_thread(0, run_one_thread);
    if (coroutines[0].is_done) {  // no barrier was reached, so no coroutines are needed
        are_barriers_allowed = false;
        start_thread(0, run_remaining_threads);
        return;
    }
    for (unsigned index = 1; index < blockDim.x && !fault; ++index)
        start_thread(index, run_one_thread);
    while (!fault) {
        unsigned done_count =
            std::count_if(coroutines, coroutines + blockDim.x,
                          [](const Coroutine& coroutine) { return coroutine.is_done; });
        if (done_count == blockDim.x) return;
        if (done_count) fault = DIVERGENT_BARRIER;
        for (unsigned index = 0; index < blockDim.x && !fault; ++index)
            resume_thread(index, coroutines[index].resume_point);
    }
}

void search_all_ranges(uintptr_t address, size_t size) {
    auto starts_later = [](uintptr_t address, const AddressRange& range) {
        return address < range.start;
    };
    auto next =
        std::upper_bound(allowed_ranges->begin(), allowed_ranges->end(), address, starts_later);
    if (next == allowed_ranges->begin() || address + size > std::prev(next)->end) {
        abort_kernel("out-of-bounds access");
    }
    recent_ranges[next_recent_index++ % RECENT_COUNT] = *std::prev(next);
}

inline void check_access(uintptr_t address, size_t size, size_t alignment) {
    if (address >= (uintptr_t)__ehdr_start && address < (uintptr_t)_end) return;
    if (address % alignment) abort_kernel("misaligned access");
    for (const AddressRange& range : recent_ranges) {
        if (address >= range.start && address + size <= range.end) return;
    }
    search_all_ranges(address, size);
}
}  // namespace

void __syncthreads() {
    if (!are_barriers_allowed) abort_kernel(DIVERGENT_BARRIER);
    switch_to(scheduler, current_coroutine->resume_point);
}

// The compiler's address sanitizer calls these.
#define ACCESS_HOOKS(suffix, parameters, size, alignment)       \
    extern "C" void __asan_load##suffix##_noabort parameters {  \
        check_access(address, size, alignment);                 \
    }                                                           \
    extern "C" void __asan_store##suffix##_noabort parameters { \
        check_access(address, size, alignment);                 \
    }
ACCESS_HOOKS(1, (uintptr_t address), 1, 1)
ACCESS_HOOKS(2, (uintptr_t address), 2, 2)
ACCESS_HOOKS(4, (uintptr_t address), 4, 4)
ACCESS_HOOKS(8, (uintptr_t address), 8, 8)
ACCESS_HOOKS(16, (uintptr_t address), 16, 16)
ACCESS_HOOKS(N, (uintptr_t address, size_t size), size, 1)
extern "C" void __asan_handle_no_return() {}

const char* run_grid(const Kernel& kernel, LaunchConfig grid, const void* parameter,
                     const std::vector<AddressRange>& allowed) {
    static std::mutex grid_mutex;
    std::lock_guard lock(grid_mutex);
    if (!current_coroutine) std::for_each_n(coroutines, MAX_BLOCK_SIZE, initialize_coroutine);
    kernel_body = kernel.body;
    memcpy(kernel_parameter, parameter, kernel.parameter_bytes);
    allowed_ranges = &allowed;
    std::fill_n(recent_ranges, RECENT_COUNT, AddressRange{});
    fault = nullptr;
    gridDim = {grid.x, grid.y, grid.z};
    blockDim = {grid.block_size, 1, 1};
    for (blockIdx.z = 0; blockIdx.z < grid.z; ++blockIdx.z) {
        for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y) {
            for (blockIdx.x = 0; blockIdx.x < grid.x && !fault; ++blockIdx.x) run_block();
        }
    }
    return fault;
}

// For tests of the kernels alone, which need no driver.
EXPORT const char* fake_cuda_run_grid(const char* name, const LaunchConfig* grid,
                                      const void* parameter, const AddressRange* allowed,
                                      size_t count) {
    return run_grid(*find_kernel(name), *grid, parameter, {allowed, allowed + count});
}
