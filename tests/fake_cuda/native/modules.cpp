// Module loading and kernel launch. A cubin provides only kernel names; the host builds run.
#include <elf.h>

#include <cstring>

#include "state.h"

namespace {
Module& get_live_module(Handle handle) {
    require(state.modules.contains(handle), INVALID_HANDLE, "invalid module handle");
    return state.modules[handle];
}

void run_kernel(Handle function, LaunchConfig grid, const std::string& parameter, Handle context) {
    if (!state.functions.contains(function)) {
        set_fault(context, "kernel", "module was unloaded while the launch was pending");
        return;
    }
    const Kernel& kernel = *state.functions[function].kernel;
    std::vector<AddressRange> allowed;
    for (auto& [address, allocation] : state.allocations) {
        if (allocation.is_visible_in(context))
            allowed.push_back({address, address + allocation.size});
    }
    const char* fault;
    {
        ScopedUnlock unlock;
        fault = run_grid(kernel, grid, parameter.data(), allowed);
    }
    if (fault) set_fault(context, kernel.name, fault);
}
}  // namespace

EXPORT Status cuModuleLoadData(Handle* module, const char* cubin) {
    return run_api_call(__func__, [&] {
        Handle context = get_current_context();
        require_thread_not_capturing();
        require(!memcmp(cubin, ELFMAG, SELFMAG), INVALID_IMAGE, "not a cubin");
        size_t section_table = ((const Elf64_Ehdr*)cubin)->e_shoff;  // the names come before it
        *module = create_handle();
        state.modules[*module] = {context, std::string(cubin, section_table), {}};
    });
}

EXPORT Status cuModuleUnload(Handle module) {
    return run_api_call(__func__, [&] {
        Handle context = get_current_context();
        require_thread_not_capturing();
        wait_for_context(context);
        for (auto& [name, function] : get_live_module(module).functions)
            state.functions.erase(function);
        state.modules.erase(module);
    });
}

EXPORT Status cuModuleGetFunction(Handle* function, Handle handle, const char* name) {
    return run_api_call(__func__, [&] {
        get_current_context();
        Module& module = get_live_module(handle);
        if (!module.functions.contains(name)) {
            std::string section = std::string(".text.") + name + '\0';
            require(module.cubin.find(section) != std::string::npos && find_kernel(name), NOT_FOUND,
                    std::string("unknown kernel ") + name);
            module.functions[name] = create_handle();
            state.functions[module.functions[name]] = {handle, find_kernel(name)};
        }
        *function = module.functions[name];
    });
}

EXPORT Status cuLaunchKernel(Handle handle, unsigned x, unsigned y, unsigned z, unsigned block_size,
                             unsigned block_height, unsigned block_depth, unsigned shared_bytes,
                             Handle stream_handle, void** parameters, void** extra) {
    return run_api_call(__func__, [&] {
        auto stream = get_checked_stream(stream_handle);
        require(state.functions.contains(handle), INVALID_HANDLE, "invalid function handle");
        Function function = state.functions[handle];
        require(get_live_module(function.module).context == stream->context, INVALID_HANDLE,
                "the function belongs to another context");
        require(x && y && z && x <= INT32_MAX && y <= 65535 && z <= 65535, INVALID_VALUE,
                "grid size out of range");
        require(block_size && block_size <= MAX_BLOCK_SIZE, INVALID_VALUE,
                "block size out of range");
        require(block_height == 1 && block_depth == 1 && !shared_bytes && parameters && !extra,
                INVALID_VALUE, "the fake driver does not implement this launch configuration");
        LaunchConfig grid = {x, y, z, block_size};
        std::string parameter((char*)parameters[0], function.kernel->parameter_bytes);
        submit_work(*stream,
                    {[=](Handle context) { run_kernel(handle, grid, parameter, context); }});
    });
}
