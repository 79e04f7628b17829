// Declarations shared by the driver, the kernels and the grid scheduler.
#pragma once
#include <cstddef>
#include <cstdint>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

constexpr unsigned MAX_BLOCK_SIZE = 1024;

struct Dim3 {
    unsigned x, y, z;
};
extern Dim3 gridDim, blockDim, blockIdx, threadIdx;
void __syncthreads();

struct AddressRange {
    uintptr_t start, end;
};

struct LaunchConfig {
    unsigned x, y, z, block_size;
};

struct Kernel {
    const char* name;
    void (*body)(const void* parameter);
    size_t parameter_bytes;
};

const Kernel* find_kernel(const char* name);

// Returns an error message, or null. The kernel may access only the sorted `allowed` ranges.
const char* run_grid(const Kernel& kernel, LaunchConfig grid, const void* parameter,
                     const std::vector<AddressRange>& allowed);
