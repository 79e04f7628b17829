// The subset of the CUDA driver API that darknet2trt uses, on host memory, with usage checks.
#pragma once
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "grid.h"

// The values are CUresult's.
enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    CONTEXT_IS_DESTROYED = 709,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_WRONG_THREAD = 908,
};

using Handle = uintptr_t;
using Address = uintptr_t;
constexpr Handle LEGACY_STREAM = 1;

struct WorkItem {
    std::function<void(Handle context)> run;  // called with the state locked
    Handle engine_job_id = 0;
};
using Graph = std::vector<WorkItem>;

struct Context {
    int device;
    Handle legacy_stream;
    Status fault = SUCCESS;  // as on a GPU, every later call returns it
};

struct Allocation {
    size_t size;
    Handle context;
    bool is_pinned;
    bool is_portable;

    bool is_visible_in(Handle other) const { return is_portable || context == other; }
};

struct Capture {
    std::thread::id thread;
    Graph graph;
    bool is_invalidated = false;
};

struct Stream {
    Handle context;
    bool is_destroyed = false;
    std::shared_ptr<Capture> capture;
    std::deque<WorkItem> queue;
    // Work is deferred until it is released, so that a missing synchronization gives wrong results.
    size_t queued_count = 0;
    size_t released_count = 0;
    size_t finished_count = 0;
};

struct Module {
    Handle context;
    std::string cubin;
    std::map<std::string, Handle> functions;
};

struct Function {
    Handle module;
    const Kernel* kernel;
};

struct Executable {
    Handle context;
    Graph graph;
};

struct State {
    std::mutex mutex;
    std::condition_variable_any changed;
    bool is_initialized = false;
    Handle last_handle = 0x1000;
    size_t bytes_in_use = 0;
    std::map<int, Handle> primary_contexts;
    std::map<Handle, Context> contexts;
    std::map<Address, Allocation> allocations;
    std::map<Handle, std::shared_ptr<Stream>> streams;
    std::map<Handle, Handle> event_streams;
    std::map<Handle, Module> modules;
    std::map<Handle, Function> functions;
    std::map<Handle, Graph> graphs;
    std::map<Handle, Executable> executables;
};
inline State& state = *new State;  // never destroyed: the device thread outlives main

inline Handle create_handle() {
    return state.last_handle += 16;
}

// Ends an API call with `status`. If the caller misused the API, `violation` describes how.
struct ApiError {
    Status status;
    std::string violation = "";
};

inline void require(bool condition, Status status, const std::string& violation) {
    if (!condition) throw ApiError{status, violation};
}

// Lets other threads call the driver while a kernel or an engine runs.
struct ScopedUnlock {
    ScopedUnlock() { state.mutex.unlock(); }
    ~ScopedUnlock() { state.mutex.lock(); }
};

// calls.cpp
Status run_api_call(const char* name, const std::function<void()>& body);
void log_violation(const std::string& location, const std::string& message);
std::string get_string_setting(const char* name, const char* default_value);
long get_integer_setting(const char* name, long default_value);

// contexts.cpp
Handle get_current_context();
void throw_if_faulted(Handle context);
void set_fault(Handle context, const std::string& location, const std::string& message);

// memory.cpp
bool is_allocated(Address address, size_t size, Handle context);
void free_context_memory(Handle context);

// streams.cpp
void run_device_thread();
Handle create_stream(Handle context);
std::shared_ptr<Stream> get_checked_stream(Handle handle);
void submit_work(Stream& stream, const WorkItem& work);
void wait_for_context(Handle context);

// graphs.cpp
void require_thread_not_capturing();
void require_stream_not_capturing(Stream& stream);
