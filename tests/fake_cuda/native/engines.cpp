// The entry points that runtime.py uses to emulate TensorRT. A job identifies an execution context
// with one batch size and one set of tensor addresses.
#include "state.h"

using EngineCallback = bool (*)(Handle job);

EXPORT void fake_cuda_log_violation(const char* location, const char* message) {
    log_violation(location, message);
}

EXPORT Status fake_cuda_require_thread_not_capturing() {
    return run_api_call("first or profiled engine run", require_thread_not_capturing);
}

EXPORT bool fake_cuda_is_allocated(Address address, size_t size, Handle context) {
    std::lock_guard lock(state.mutex);
    return is_allocated(address, size, context);
}

EXPORT bool fake_cuda_is_pending(Handle job) {
    std::lock_guard lock(state.mutex);
    for (auto& [handle, stream] : state.streams) {
        for (const WorkItem& work : stream->queue) {
            if (work.engine_job_id == job) return true;
        }
    }
    return false;
}

EXPORT Status fake_cuda_enqueue_engine(Handle stream, EngineCallback compute, Handle job) {
    auto run = [=](Handle context) {
        bool succeeded;
        {
            ScopedUnlock unlock;
            succeeded = compute(job);
        }
        if (!succeeded) set_fault(context, "engine", "execution failed");
    };
    return run_api_call("engine enqueue",
                        [&] { submit_work(*get_checked_stream(stream), {run, job}); });
}
