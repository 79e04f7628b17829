#pragma once

#include <NvInferRuntime.h>

#include "reorg.h"

namespace darknet2trt {

nvinfer1::IPluginCreator& getCreator() noexcept;

// Logs `error` to TensorRT's logger, or to standard error if there is no logger.
void logError(ErrorMessage error) noexcept;

}  // namespace darknet2trt
