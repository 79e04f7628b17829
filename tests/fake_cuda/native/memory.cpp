// Device and pinned memory, and copies between them.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "state.h"

namespace {
constexpr unsigned PORTABLE_FLAG = 1;
constexpr unsigned ALL_HOST_FLAGS = 7;
constexpr int DEVICE_ORDINAL_ATTRIBUTE = 9;

size_t get_device_memory_bytes() {
    return get_integer_setting("FAKE_CUDA_MEGABYTES", 8000) * 1'000'000;
}

// New memory is filled with NaNs, and followed by a guard page.
Address allocate_memory(size_t size, bool is_pinned, bool is_portable) {
    Handle context = get_current_context();
    require_thread_not_capturing();
    require(size, INVALID_VALUE, "size must be positive, got 0");
    if (!is_pinned && state.bytes_in_use + size > get_device_memory_bytes())
        throw ApiError{OUT_OF_MEMORY};
    size_t reserved_bytes = size + getpagesize();
    void* memory = mmap(nullptr, reserved_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, size, PROT_READ | PROT_WRITE)) {
        throw ApiError{OUT_OF_MEMORY};
    }
    memset(memory, 0xFF, size);
    state.allocations[(Address)memory] = {size, context, is_pinned, is_portable};
    if (!is_pinned) state.bytes_in_use += size;
    return (Address)memory;
}

// The addresses stay reserved and inaccessible, so that every use after free faults.
void unmap_allocation(Address address) {
    Allocation allocation = state.allocations.extract(address).mapped();
    if (!allocation.is_pinned) state.bytes_in_use -= allocation.size;
    mmap((void*)address, allocation.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
         0);
}

void free_allocation(Address address, bool is_pinned) {
    get_current_context();
    require_thread_not_capturing();
    require(
        state.allocations.contains(address) && state.allocations[address].is_pinned == is_pinned,
        INVALID_VALUE, "address is not an allocation of this memory type");
    wait_for_context(state.allocations[address].context);  // as the real calls do
    unmap_allocation(address);
}

// Submits `write`, for which all of `addresses` must be allocated both now and when it runs.
void submit_write(Handle stream_handle, const std::vector<Address>& addresses, size_t size,
                  const std::function<void()>& write) {
    auto stream = get_checked_stream(stream_handle);
    auto are_allocated = [=](Handle context) {
        return std::all_of(addresses.begin(), addresses.end(),
                           [=](Address address) { return is_allocated(address, size, context); });
    };
    require(are_allocated(stream->context), INVALID_VALUE, "address range is out of bounds");
    auto run = [=](Handle context) {
        if (are_allocated(context)) {
            write();
        } else {
            set_fault(context, "copy", "memory was freed while the copy was pending");
        }
    };
    submit_work(*stream, {run});
}
}  // namespace

bool is_allocated(Address address, size_t size, Handle context) {
    auto next = state.allocations.upper_bound(address);
    if (next == state.allocations.begin()) return false;
    auto& [start, allocation] = *std::prev(next);
    return address + size <= start + allocation.size && allocation.is_visible_in(context);
}

void free_context_memory(Handle context) {
    auto allocations = state.allocations;
    for (auto& [address, allocation] : allocations) {
        if (allocation.context == context) unmap_allocation(address);
    }
}

EXPORT Status cuMemGetInfo(size_t* free, size_t* total) {
    return run_api_call(__func__, [&] {
        get_current_context();
        *total = get_device_memory_bytes();
        *free = *total - state.bytes_in_use;
    });
}

EXPORT Status cuMemAlloc(Address* address, size_t size) {
    return run_api_call(__func__, [&] { *address = allocate_memory(size, false, false); });
}

EXPORT Status cuMemHostAlloc(Address* address, size_t size, unsigned flags) {
    return run_api_call(__func__, [&] {
        require(flags <= ALL_HOST_FLAGS, INVALID_VALUE, "unknown flags");
        *address = allocate_memory(size, true, flags & PORTABLE_FLAG);
    });
}

EXPORT Status cuMemFree(Address address) {
    return run_api_call(__func__, [&] { free_allocation(address, false); });
}

EXPORT Status cuMemFreeHost(Address address) {
    return run_api_call(__func__, [&] { free_allocation(address, true); });
}

EXPORT Status cuPointerGetAttribute(int* value, int attribute, Address address) {
    return run_api_call(__func__, [&] {
        require(attribute == DEVICE_ORDINAL_ATTRIBUTE, INVALID_VALUE,
                "the fake driver implements only the device ordinal");
        for (auto& [handle, context] : state.contexts) {
            if (is_allocated(address, 1, handle)) {
                *value = context.device;
                return;
            }
        }
        throw ApiError{INVALID_VALUE, "address is not in a CUDA allocation"};
    });
}

EXPORT Status cuMemsetD32Async(Address target, unsigned value, size_t count, Handle stream) {
    return run_api_call(__func__, [&] {
        require(target % 4 == 0, INVALID_VALUE, "target must be aligned to 4 bytes");
        auto fill = [=] { std::fill_n((unsigned*)target, count, value); };
        submit_write(stream, {target}, 4 * count, fill);
    });
}

EXPORT Status cuMemcpyHtoDAsync(Address target, const char* source, size_t size, Handle stream) {
    return run_api_call(__func__, [&] {
        if (is_allocated((Address)source, size, get_current_context())) {
            auto copy = [=] { memcpy((void*)target, source, size); };
            submit_write(stream, {target, (Address)source}, size, copy);
        } else {
            auto staged = std::make_shared<std::string>(source, size);  // pageable: read at once
            auto copy = [=] { memcpy((void*)target, staged->data(), size); };
            submit_write(stream, {target}, size, copy);
        }
    });
}

EXPORT Status cuMemcpyDtoHAsync(void* target, Address source, size_t size, Handle stream) {
    return run_api_call(__func__, [&] {
        submit_write(stream, {source}, size, [=] { memcpy(target, (void*)source, size); });
    });
}
