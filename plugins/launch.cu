#include "launch.h"
#include "reorg_kernels.h"

namespace darknet2trt {
namespace {

constexpr int64_t kMaxGridHeight = 65535;

template <class Op, class T>
__global__ void __launch_bounds__(kBlockSize)
    reorgKernel(Op op, const T* __restrict__ in, T* __restrict__ out) {
    in += size_t(blockIdx.y) * op.inputCount;
    out += size_t(blockIdx.y) * op.outputCount;
    if constexpr (Op::kUsesSharedMemory) {
        __shared__ typename Op::Staging staging;
        op.load(in, blockIdx.x, threadIdx.x, staging);
        __syncthreads();
        op.store(out, blockIdx.x, threadIdx.x, staging);
    } else {
        typename Op::Staging staging;
        op.load(in, blockIdx.x, threadIdx.x, staging);
        op.store(out, blockIdx.x, threadIdx.x, staging);
    }
}

}  // namespace

template <class T>
ErrorMessage launchReorg(ReorgParams params, int64_t batchSize, Shape shape, const T* in, T* out,
                         cudaStream_t stream) noexcept {
    if (ErrorMessage error = validateShape(params, shape)) return error;
    dispatchReorg(params, shape, in, out, [&](auto op) {
        for (int64_t firstImage = 0; firstImage < batchSize; firstImage += kMaxGridHeight) {
            const dim3 grid(op.blockCount,
                            uint32_t(std::min(batchSize - firstImage, kMaxGridHeight)));
            reorgKernel<<<grid, kBlockSize, 0, stream>>>(op, in + firstImage * op.inputCount,
                                                         out + firstImage * op.outputCount);
        }
    });
    const cudaError_t status = cudaGetLastError();
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

template ErrorMessage launchReorg(ReorgParams, int64_t, Shape, const uint32_t*, uint32_t*,
                                  cudaStream_t) noexcept;
template ErrorMessage launchReorg(ReorgParams, int64_t, Shape, const uint16_t*, uint16_t*,
                                  cudaStream_t) noexcept;

}  // namespace darknet2trt
