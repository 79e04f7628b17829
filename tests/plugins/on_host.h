// Runs the kernels' per-thread code sequentially on the CPU.
#pragma once

#include <cstring>

#include "reorg_kernels.h"

namespace darknet2trt {

template <class T>
void runOnHost(ReorgParams params, int64_t batchSize, Shape shape, const T* in, T* out) {
    dispatchReorg(params, shape, in, out, [&](auto op) {
        using Op = decltype(op);
        typename Op::Staging staging[Op::kUsesSharedMemory ? 1 : kBlockSize];
        for (int64_t image = 0; image < batchSize;
             ++image, in += op.inputCount, out += op.outputCount) {
            for (uint32_t block = 0; block < op.blockCount; ++block) {
                std::memset(staging, 0xEE, sizeof staging);
                for (uint32_t thread = 0; thread < kBlockSize; ++thread) {
                    op.load(in, block, thread, staging[Op::kUsesSharedMemory ? 0 : thread]);
                }
                for (uint32_t thread = 0; thread < kBlockSize; ++thread) {
                    op.store(out, block, thread, staging[Op::kUsesSharedMemory ? 0 : thread]);
                }
            }
        }
    });
}

inline std::array<int64_t, 3> computeOutputShape(ReorgParams params, Shape in) {
    return computeOutputShape(params, in.c, in.h, in.w, [](int64_t n) { return n; });
}

}  // namespace darknet2trt
