// The project's kernels as host code. This file is compiled so that every load and store calls
// a check in threads.cpp. kernels.inc is their source, and names.inc lists them.
#include <cmath>
#include <cstring>

#include "grid.h"

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(max_block_size)

template <class T>
T min(T a, T b) {
    return a < b ? a : b;
}

template <class T>
T max(T a, T b) {
    return a < b ? b : a;
}

// Threads are switched only at barriers, so every update is atomic.
template <class T>
T atomicExch(T* target, T value) {
    T old = *target;
    *target = value;
    return old;
}

template <class T>
T atomicAdd(T* target, T value) {
    return atomicExch(target, *target + value);
}

template <class T>
T atomicMax(T* target, T value) {
    return atomicExch(target, max(*target, value));
}

template <class T>
T atomicOr(T* target, T value) {
    return atomicExch(target, *target | value);
}

inline unsigned __float_as_uint(float value) {
    return __builtin_bit_cast(unsigned, value);
}

#include "kernels.inc"

#define KERNEL(name) \
    {#name, [](const void* params) { name(*(const KernelParams*)params); }, sizeof(KernelParams)},
static const Kernel kernels[] = {
#include "names.inc"
};

__attribute__((no_sanitize_address)) const Kernel* find_kernel(const char* name) {
    for (const Kernel& kernel : kernels) {
        if (!strcmp(kernel.name, name)) return &kernel;
    }
    return nullptr;
}

EXPORT const int fake_cuda_structure_sizes[] = {sizeof(KernelParams), sizeof(ImageParams),
                                                sizeof(Detection)};
