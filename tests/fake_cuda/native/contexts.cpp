// Devices, and each thread's stack of contexts.
#include <cstdio>

#include "state.h"

namespace {
enum DeviceAttribute { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

thread_local std::vector<Handle> context_stack;

Handle peek_context_stack() {
    return context_stack.empty() ? 0 : context_stack.back();
}

int get_device_count() {
    return get_integer_setting("FAKE_CUDA_GPUS", 1);
}

void check_device(int device) {
    require(0 <= device && device < get_device_count(), INVALID_DEVICE,
            "device index out of range");
}

void check_context(Handle context) {
    require(state.contexts.contains(context), INVALID_CONTEXT, "invalid context handle");
}

Handle create_context(int device) {
    check_device(device);
    Handle context = create_handle();
    state.contexts[context] = {device, create_stream(context)};
    return context;
}
}  // namespace

Handle get_current_context() {
    Handle context = peek_context_stack();
    require(context, INVALID_CONTEXT, "no context is current");
    require(state.contexts.contains(context), CONTEXT_IS_DESTROYED,
            "the current context is destroyed");
    throw_if_faulted(context);
    return context;
}

void throw_if_faulted(Handle context) {
    if (Status fault = state.contexts.at(context).fault) throw ApiError{fault};
}

void set_fault(Handle context, const std::string& location, const std::string& message) {
    log_violation(location, message);
    state.contexts.at(context).fault = ILLEGAL_ADDRESS;
}

EXPORT Status cuInit(unsigned flags) {
    std::lock_guard lock(state.mutex);
    if (flags) return INVALID_VALUE;
    if (!get_device_count()) return NO_DEVICE;
    if (!state.is_initialized) std::thread(run_device_thread).detach();
    state.is_initialized = true;
    return SUCCESS;
}

EXPORT Status cuDriverGetVersion(int* version) {
    *version = get_integer_setting("FAKE_CUDA_CUDA_VERSION", 13000);
    return SUCCESS;
}

EXPORT Status cuDeviceGetCount(int* count) {
    return run_api_call(__func__, [&] { *count = get_device_count(); });
}

EXPORT Status cuDeviceGet(int* device, int index) {
    return run_api_call(__func__, [&] {
        check_device(index);
        *device = index;
    });
}

EXPORT Status cuDeviceGetName(char* name, int size, int device) {
    return run_api_call(__func__, [&] {
        check_device(device);
        snprintf(name, size, "%s",
                 get_string_setting("FAKE_CUDA_NAME", "Fake CUDA device (not a GPU)").c_str());
    });
}

EXPORT Status cuDeviceGetAttribute(int* value, int attribute, int device) {
    return run_api_call(__func__, [&] {
        check_device(device);
        require(attribute == CAPABILITY_MAJOR || attribute == CAPABILITY_MINOR, INVALID_VALUE,
                "the fake driver implements only the compute capability");
        long capability = get_integer_setting("FAKE_CUDA_CAPABILITY", 90);
        *value = attribute == CAPABILITY_MAJOR ? capability / 10 : capability % 10;
    });
}

EXPORT Status cuDevicePrimaryCtxRetain(Handle* context, int device) {
    return run_api_call(__func__, [&] {
        if (!state.primary_contexts.contains(device)) {
            state.primary_contexts.emplace(device, create_context(device));
        }
        *context = state.primary_contexts[device];
    });
}

EXPORT Status cuCtxCreate(Handle* context, void*, unsigned, int device) {
    return run_api_call(__func__, [&] {
        *context = create_context(device);
        context_stack.push_back(*context);
    });
}

EXPORT Status cuCtxDestroy(Handle context) {
    return run_api_call(__func__, [&] {
        check_context(context);
        wait_for_context(context);
        free_context_memory(context);
        if (peek_context_stack() == context) context_stack.pop_back();
        state.contexts.erase(context);
    });
}

EXPORT Status cuCtxGetCurrent(Handle* context) {
    return run_api_call(__func__, [&] { *context = peek_context_stack(); });
}

EXPORT Status cuCtxGetDevice_v2(int* device, Handle context) {
    return run_api_call(__func__, [&] {
        if (context) check_context(context);
        *device = state.contexts[context ? context : get_current_context()].device;
    });
}

EXPORT Status cuCtxGetDevice(int* device) {
    return cuCtxGetDevice_v2(device, 0);
}

EXPORT Status cuCtxPushCurrent(Handle context) {
    return run_api_call(__func__, [&] {
        check_context(context);
        context_stack.push_back(context);
    });
}

EXPORT Status cuCtxPopCurrent(Handle* context) {
    return run_api_call(__func__, [&] {
        require(peek_context_stack(), INVALID_CONTEXT, "the context stack is empty");
        if (context) *context = peek_context_stack();
        context_stack.pop_back();
    });
}

EXPORT Status cuCtxSetCurrent(Handle context) {
    if (peek_context_stack()) context_stack.pop_back();
    return context ? cuCtxPushCurrent(context) : SUCCESS;
}

EXPORT Status cuCtxSynchronize() {
    return run_api_call(__func__, [&] {
        Handle context = get_current_context();
        for (auto& [handle, stream] : state.streams) {
            if (stream->context == context) require_stream_not_capturing(*stream);
        }
        wait_for_context(context);
        throw_if_faulted(context);
    });
}
