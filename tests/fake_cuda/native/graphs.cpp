// Stream capture and graph launch.
#include "state.h"

namespace {
constexpr int THREAD_LOCAL_MODE = 1;

thread_local std::shared_ptr<Capture> current_thread_capture;

// Injects the fault that FAKE_CUDA_CAPTURE selects. It is not logged as a violation.
void inject_fault(Handle context) {
    std::string kind = get_string_setting("FAKE_CUDA_CAPTURE", "");
    if (kind == "broken") throw ApiError{CAPTURE_INVALIDATED};
    if (kind == "fatal") {
        state.contexts[context].fault = ILLEGAL_ADDRESS;
        throw ApiError{ILLEGAL_ADDRESS};
    }
}
}  // namespace

void require_thread_not_capturing() {
    if (!current_thread_capture) return;
    current_thread_capture->is_invalidated = true;
    throw ApiError{CAPTURE_UNSUPPORTED, "called during stream capture on this thread"};
}

void require_stream_not_capturing(Stream& stream) {
    if (!stream.capture) return;
    stream.capture->is_invalidated = true;
    throw ApiError{CAPTURE_UNSUPPORTED, "the stream is being captured"};
}

EXPORT Status cuStreamBeginCapture(Handle handle, int mode) {
    return run_api_call(__func__, [&] {
        auto stream = get_checked_stream(handle);
        require(handle > LEGACY_STREAM, CAPTURE_UNSUPPORTED, "cannot capture the default stream");
        require(mode == THREAD_LOCAL_MODE, INVALID_VALUE,
                "the fake driver implements only thread-local capture");
        require(!stream->capture, ILLEGAL_STATE, "already capturing");
        stream->capture = std::make_shared<Capture>();
        stream->capture->thread = std::this_thread::get_id();
        current_thread_capture = stream->capture;
    });
}

EXPORT Status cuStreamEndCapture(Handle handle, Handle* graph) {
    return run_api_call(__func__, [&] {
        *graph = 0;
        auto stream = get_checked_stream(handle);
        auto capture = stream->capture;
        require(capture != nullptr, ILLEGAL_STATE, "not capturing");
        require(capture->thread == std::this_thread::get_id(), CAPTURE_WRONG_THREAD,
                "another thread began the capture");
        stream->capture = nullptr;
        current_thread_capture = nullptr;
        if (capture->is_invalidated) throw ApiError{CAPTURE_INVALIDATED};
        inject_fault(stream->context);
        *graph = create_handle();
        state.graphs[*graph] = capture->graph;
    });
}

EXPORT Status cuGraphInstantiateWithFlags(Handle* executable, Handle graph, uint64_t) {
    return run_api_call(__func__, [&] {
        Handle context = get_current_context();
        require(state.graphs.contains(graph), INVALID_VALUE, "invalid graph handle");
        *executable = create_handle();
        state.executables[*executable] = {context, state.graphs[graph]};
    });
}

EXPORT Status cuGraphDestroy(Handle graph) {
    return run_api_call(__func__, [&] {
        require(state.graphs.erase(graph), INVALID_VALUE, "invalid graph handle");
    });
}

EXPORT Status cuGraphExecDestroy(Handle executable) {
    return run_api_call(__func__, [&] {
        require(state.executables.erase(executable), INVALID_VALUE, "invalid graph handle");
    });
}

EXPORT Status cuGraphLaunch(Handle handle, Handle stream_handle) {
    return run_api_call(__func__, [&] {
        auto stream = get_checked_stream(stream_handle);
        require(state.executables.contains(handle), INVALID_VALUE, "invalid graph handle");
        const Executable& executable = state.executables[handle];
        require(executable.context == stream->context, INVALID_VALUE,
                "the graph belongs to another context");
        for (const WorkItem& work : executable.graph) submit_work(*stream, work);
    });
}
