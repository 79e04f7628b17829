// Symbol lookup for cuda-bindings, and the wrapper that every API call runs in.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "state.h"

std::string get_string_setting(const char* name, const char* default_value) {
    const char* value = getenv(name);
    return value ? value : default_value;
}

long get_integer_setting(const char* name, long default_value) {
    const char* value = getenv(name);
    return value ? atol(value) : default_value;
}

void log_violation(const std::string& location, const std::string& message) {
    FILE* log = fopen(get_string_setting("FAKE_CUDA_LOG", "/dev/stderr").c_str(), "a");
    if (!log) abort();  // a run must not pass because its log is lost
    std::string test = get_string_setting("PYTEST_CURRENT_TEST", "no test");
    fprintf(log, "%s: %s [%s]\n", location.c_str(), message.c_str(), test.c_str());
    fclose(log);
}

Status run_api_call(const char* name, const std::function<void()>& body) {
    std::lock_guard lock(state.mutex);
    try {
        require(state.is_initialized, NOT_INITIALIZED, "called before cuInit");
        body();
        return SUCCESS;
    } catch (const ApiError& error) {
        if (!error.violation.empty()) log_violation(name, error.violation);
        return error.status;
    }
}

namespace {
// Each unimplemented function gets a stub, which logs its name if it is called.
constexpr size_t STUB_COUNT = 1024;
std::vector<std::string>& stub_names = *new std::vector<std::string>;

[[gnu::noinline]] Status reject_stub_call(size_t index) {
    log_violation(stub_names[index], "the fake driver does not implement this function");
    return NOT_SUPPORTED;
}

template <size_t index>
Status call_stub() {
    return reject_stub_call(index);
}

template <size_t... indices>
constexpr auto create_stubs(std::index_sequence<indices...>) {
    return std::array{&call_stub<indices>...};
}

void* get_stub(const std::string& name) {
    static constexpr auto stubs = create_stubs(std::make_index_sequence<STUB_COUNT>());
    std::lock_guard lock(state.mutex);
    size_t index = std::find(stub_names.begin(), stub_names.end(), name) - stub_names.begin();
    if (index == stub_names.size()) stub_names.push_back(name);
    return (void*)stubs.at(index);
}
}  // namespace

EXPORT Status cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t,
                                  int* search_result) {
    Dl_info this_library;
    dladdr((void*)&run_api_call, &this_library);
    std::string symbol = name;
    if (symbol == "cuCtxGetDevice" && version >= 13000) symbol += "_v2";
    *function = dlsym(dlopen(this_library.dli_fname, RTLD_NOW | RTLD_NOLOAD), symbol.c_str());
    if (!*function) *function = get_stub(name);
    if (search_result) *search_result = 0;
    return SUCCESS;
}

EXPORT Status cuGetErrorName(Status, const char** text) {
    *text = "CUDA_ERROR";
    return SUCCESS;
}

EXPORT Status cuGetErrorString(Status, const char** text) {
    *text = "see the fake driver's log";
    return SUCCESS;
}
