// Streams, events, and the device thread that executes their work.
#include "state.h"

namespace {
constexpr unsigned NON_BLOCKING_FLAG = 1;

thread_local bool is_device_thread;

void release_work(Stream& stream) {
    stream.released_count = stream.queued_count;
    state.changed.notify_all();
}

void wait_for_stream(std::shared_ptr<Stream> stream) {
    if (is_device_thread) return;  // Python's GC may free memory during an engine callback
    release_work(*stream);
    size_t target_count = stream->queued_count;
    state.changed.wait(state.mutex, [&] { return stream->finished_count >= target_count; });
}

void run_next_work(Stream& stream) {
    auto context = state.contexts.find(stream.context);
    if (context != state.contexts.end() && !context->second.fault) {
        stream.queue.front().run(stream.context);
    }
    stream.queue.pop_front();
    ++stream.finished_count;
    state.changed.notify_all();
}

std::shared_ptr<Stream> get_live_stream(Handle handle) {
    if (handle <= LEGACY_STREAM) handle = state.contexts[get_current_context()].legacy_stream;
    auto entry = state.streams.find(handle);
    require(entry != state.streams.end() && !entry->second->is_destroyed, INVALID_HANDLE,
            "invalid stream handle");
    return entry->second;
}

void check_event(Handle event) {
    require(state.event_streams.contains(event), INVALID_HANDLE, "invalid event handle");
}
}  // namespace

// Executes released work items, round-robin over the streams.
void run_device_thread() {
    is_device_thread = true;
    std::lock_guard lock(state.mutex);
    while (true) {
        std::erase_if(state.streams, [](auto& entry) {
            return entry.second->is_destroyed && entry.second->queue.empty();
        });
        std::vector<std::shared_ptr<Stream>> ready;
        for (auto& [handle, stream] : state.streams) {
            if (stream->finished_count < stream->released_count) ready.push_back(stream);
        }
        if (ready.empty()) state.changed.wait(state.mutex);
        for (auto& stream : ready) run_next_work(*stream);
    }
}

Handle create_stream(Handle context) {
    Handle handle = create_handle();
    state.streams[handle] = std::make_shared<Stream>();
    state.streams[handle]->context = context;
    return handle;
}

std::shared_ptr<Stream> get_checked_stream(Handle handle) {
    Handle context = get_current_context();
    auto stream = get_live_stream(handle);
    require(stream->context == context, INVALID_HANDLE, "the stream belongs to another context");
    return stream;
}

void submit_work(Stream& stream, const WorkItem& work) {
    if (stream.capture) {
        if (stream.capture->is_invalidated) throw ApiError{CAPTURE_INVALIDATED};
        stream.capture->graph.push_back(work);
        return;
    }
    stream.queue.push_back(work);
    ++stream.queued_count;
    if (get_integer_setting("FAKE_CUDA_EAGER", 0)) release_work(stream);
}

void wait_for_context(Handle context) {
    auto streams = state.streams;  // a copy: other threads modify the map during the wait
    for (auto& [handle, stream] : streams) {
        if (stream->context == context) wait_for_stream(stream);
    }
}

EXPORT Status cuStreamCreate(Handle* handle, unsigned flags) {
    return run_api_call(__func__, [&] {
        require(flags == NON_BLOCKING_FLAG, INVALID_VALUE,
                "the fake driver implements only non-blocking streams");
        *handle = create_stream(get_current_context());
    });
}

EXPORT Status cuStreamGetCtx(Handle handle, Handle* context) {
    return run_api_call(__func__, [&] { *context = get_live_stream(handle)->context; });
}

EXPORT Status cuStreamDestroy(Handle handle) {
    return run_api_call(__func__, [&] {
        auto stream = get_checked_stream(handle);
        stream->is_destroyed = true;
        release_work(*stream);
    });
}

EXPORT Status cuStreamSynchronize(Handle handle) {
    return run_api_call(__func__, [&] {
        auto stream = get_checked_stream(handle);
        require_thread_not_capturing();
        require_stream_not_capturing(*stream);
        wait_for_stream(stream);
        throw_if_faulted(stream->context);
    });
}

EXPORT Status cuStreamQuery(Handle handle) {
    return run_api_call(__func__, [&] {
        auto stream = get_checked_stream(handle);
        require_thread_not_capturing();
        require_stream_not_capturing(*stream);
        release_work(*stream);
        if (!stream->queue.empty()) throw ApiError{NOT_READY};
    });
}

EXPORT Status cuEventCreate(Handle* event, unsigned) {
    return run_api_call(__func__, [&] {
        get_current_context();
        *event = create_handle();
        state.event_streams[*event] = 0;
    });
}

EXPORT Status cuEventDestroy(Handle event) {
    return run_api_call(__func__, [&] {
        check_event(event);
        state.event_streams.erase(event);
    });
}

EXPORT Status cuEventRecord(Handle event, Handle handle) {
    return run_api_call(__func__, [&] {
        check_event(event);
        Handle context = get_live_stream(handle)->context;
        bool is_legacy = handle <= LEGACY_STREAM;
        state.event_streams[event] = is_legacy ? state.contexts[context].legacy_stream : handle;
    });
}

// Simplified: the host blocks until all work in the event's stream has finished.
EXPORT Status cuStreamWaitEvent(Handle handle, Handle event, unsigned) {
    return run_api_call(__func__, [&] {
        get_checked_stream(handle);
        check_event(event);
        auto source = state.streams.find(state.event_streams[event]);
        if (source != state.streams.end()) wait_for_stream(source->second);
    });
}
