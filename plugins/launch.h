#pragma once

#include <cuda_runtime_api.h>

#include "reorg.h"

namespace darknet2trt {

// Enqueues a reorg of `batchSize` images on `stream`. It does not allocate or synchronize, so a
// CUDA graph can capture it. T is uint32_t for FP32 and uint16_t for FP16.
template <class T>
ErrorMessage launchReorg(ReorgParams params, int64_t batchSize, Shape shape, const T* in, T* out,
                         cudaStream_t stream) noexcept;

}  // namespace darknet2trt
