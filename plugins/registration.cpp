// Registers the creator when the library is loaded.
//
// The library is not linked to TensorRT, but looks up the one that the process uses. It therefore
// builds from the headers alone, and works with a system TensorRT, a wheel, or the lean runtime.
#include <dlfcn.h>

#include <cstdio>

#include "plugin.h"

#define STRINGIFY_VALUE(macro) STRINGIFY(macro)
#define STRINGIFY(text) #text
#define SONAME(library) library ".so." STRINGIFY_VALUE(NV_TENSORRT_MAJOR)

namespace darknet2trt {
namespace {

decltype(&::getLogger) getTensorRtLogger = nullptr;

void registerWith(void* tensorrt) noexcept {
    if (!tensorrt) return;
    const auto getRegistry = decltype(&::getPluginRegistry)(dlsym(tensorrt, "getPluginRegistry"));
    if (getRegistry) getRegistry()->registerCreator(getCreator(), "");
    getTensorRtLogger = decltype(getTensorRtLogger)(dlsym(tensorrt, "getLogger"));
}

[[gnu::constructor]] void registerCreator() noexcept {
    void* lean = dlopen(SONAME("libnvinfer_lean"), RTLD_LAZY | RTLD_NOLOAD);
    registerWith(lean);
    // Under LD_PRELOAD this runs before the program has loaded any TensorRT.
    registerWith(dlopen(SONAME("libnvinfer"), RTLD_LAZY | (lean ? RTLD_NOLOAD : 0)));
}

}  // namespace

void logError(ErrorMessage error) noexcept {
    char message[256];
    std::snprintf(message, sizeof message, "%s: %s", getCreator().getPluginName(), error);
    if (nvinfer1::ILogger* logger = getTensorRtLogger ? getTensorRtLogger() : nullptr) {
        logger->log(nvinfer1::ILogger::Severity::kERROR, message);
    } else {
        std::fprintf(stderr, "%s\n", message);
    }
}

}  // namespace darknet2trt
