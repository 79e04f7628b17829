// The per-thread code of the reorg kernels, in plain C++ so that tests can run it on the host.
//
// An operation processes one image with `blockCount` blocks of kBlockSize threads. Each thread
// calls `load` and then `store`, which pass values through a Staging buffer: in registers or, if
// kUsesSharedMemory, in the block's shared memory. Values are only copied, so T is an unsigned
// integer of the same size as the tensor's element type.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "reorg.h"

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__ __forceinline__
#else
#define HOST_DEVICE inline
#endif
#ifdef __CUDA_ARCH__
#define PRAGMA_UNROLL _Pragma("unroll")
#else
#define PRAGMA_UNROLL
#endif

namespace darknet2trt {

constexpr uint32_t kBlockSize = 256;
constexpr uint32_t kMaxAccessBytes = 16;

constexpr uint32_t divideUp(uint32_t n, uint32_t divisor) {
    return (n + divisor - 1) / divisor;
}

// Division of numbers below 2^31 by a multiplication and a shift. GPUs have no integer divider.
class Divisor {
public:
    struct Result {
        uint32_t quotient, remainder;
    };

    explicit Divisor(uint32_t value) : value(value) {
        while ((1u << shift) < value) ++shift;
        multiplier = uint32_t((uint64_t((1u << shift) - value) << 32) / value + 1);
    }

    HOST_DEVICE Result divide(uint32_t n) const {
        const uint32_t quotient = (uint32_t(uint64_t(n) * multiplier >> 32) + n) >> shift;
        return {quotient, n - quotient * value};
    }

    uint32_t value;

private:
    uint32_t shift = 0, multiplier;
};

// A vector of adjacent elements that one instruction loads or stores.
template <class T, uint32_t kWidth>
struct alignas(sizeof(T) * kWidth) Vector {
    T values[kWidth];

    HOST_DEVICE static Vector read(const T* source) {
        return *reinterpret_cast<const Vector*>(source);
    }
    HOST_DEVICE void write(T* destination) const {
        *reinterpret_cast<Vector*>(destination) = *this;
    }
};

// A copy, zero-padded to `outputCount`, whose threads access consecutive vectors. A thread issues
// all of its loads before its first store, to hide memory latency.
template <class T, uint32_t kWidth>
struct LinearCopy {
    using Vec = Vector<T, kWidth>;
    static constexpr bool kUsesSharedMemory = false;
    static constexpr uint32_t kVectorCount = std::min<uint32_t>(32 / sizeof(Vec), 8);
    using Staging = Vec[kVectorCount];

    uint32_t inputCount, outputCount, blockCount;

    LinearCopy(uint32_t inputCount, uint32_t outputCount)
        : inputCount(inputCount),
          outputCount(outputCount),
          blockCount(divideUp(outputCount, kBlockSize * kVectorCount * kWidth)) {}

    HOST_DEVICE static uint32_t getOffset(uint32_t block, uint32_t thread, uint32_t vectorIndex) {
        return ((block * kVectorCount + vectorIndex) * kBlockSize + thread) * kWidth;
    }

    HOST_DEVICE void load(const T* in, uint32_t block, uint32_t thread, Staging& registers) const {
        PRAGMA_UNROLL for (uint32_t i = 0; i < kVectorCount; ++i) {
            const uint32_t index = getOffset(block, thread, i);
            registers[i] = index < inputCount ? Vec::read(in + index) : Vec{};
        }
    }

    HOST_DEVICE void store(T* out, uint32_t block, uint32_t thread,
                           const Staging& registers) const {
        PRAGMA_UNROLL for (uint32_t i = 0; i < kVectorCount; ++i) {
            const uint32_t index = getOffset(block, thread, i);
            if (index < outputCount) registers[i].write(out + index);
        }
    }
};

// Maps a "space" tensor [rows][dy][columns][dx] to a "depth" tensor [dy][dx][rows][columns].
struct DepthIndexMap {
    Divisor stride, spaceWidth;
    uint32_t columnCount, planeSize;

    DepthIndexMap(uint32_t elementCount, uint32_t spaceWidth, uint32_t s)
        : stride(s),
          spaceWidth(spaceWidth),
          columnCount(spaceWidth / s),
          planeSize(elementCount / (s * s)) {}

    HOST_DEVICE uint32_t getDepthOffset(uint32_t spaceOffset) const {
        const auto [y, x] = spaceWidth.divide(spaceOffset);
        const auto [row, dy] = stride.divide(y);
        const auto [column, dx] = stride.divide(x);
        return (dy * stride.value + dx) * planeSize + row * columnCount + column;
    }
};

// Threads iterate over the space tensor. kWidth > 1 requires stride 2: a vector's even elements
// are then adjacent in one plane of the depth tensor, and its odd elements in the next plane.
template <class T, uint32_t kWidth>
struct InterleaveBase : LinearCopy<T, kWidth> {
    static constexpr uint32_t kPlaneCount = kWidth > 1 ? 2 : 1;
    static constexpr uint32_t kPlaneWidth = kWidth / kPlaneCount;
    using PlaneVector = Vector<T, kPlaneWidth>;

    DepthIndexMap map;

    InterleaveBase(uint32_t elementCount, DepthIndexMap map)
        : LinearCopy<T, kWidth>(elementCount, elementCount), map(map) {}
};

template <class T, uint32_t kWidth>
struct SpaceToDepth : InterleaveBase<T, kWidth> {
    using Base = InterleaveBase<T, kWidth>;
    using Base::Base;

    HOST_DEVICE void store(T* out, uint32_t block, uint32_t thread,
                           const typename Base::Staging& registers) const {
        PRAGMA_UNROLL for (uint32_t i = 0; i < Base::kVectorCount; ++i) {
            const uint32_t index = Base::getOffset(block, thread, i);
            if (index >= this->outputCount) continue;
            const uint32_t first = this->map.getDepthOffset(index);
            PRAGMA_UNROLL for (uint32_t dx = 0; dx < Base::kPlaneCount; ++dx) {
                typename Base::PlaneVector planeVector;
                PRAGMA_UNROLL for (uint32_t j = 0; j < Base::kPlaneWidth; ++j) {
                    planeVector.values[j] = registers[i].values[j * Base::kPlaneCount + dx];
                }
                planeVector.write(out + (first + dx * this->map.planeSize));
            }
        }
    }
};

template <class T, uint32_t kWidth>
struct DepthToSpace : InterleaveBase<T, kWidth> {
    using Base = InterleaveBase<T, kWidth>;
    using Base::Base;

    HOST_DEVICE void load(const T* in, uint32_t block, uint32_t thread,
                          typename Base::Staging& registers) const {
        PRAGMA_UNROLL for (uint32_t i = 0; i < Base::kVectorCount; ++i) {
            // Threads past the end read offset 0, because a branch would serialize the loads.
            const uint32_t index = Base::getOffset(block, thread, i);
            const uint32_t first = this->map.getDepthOffset(index < this->inputCount ? index : 0);
            PRAGMA_UNROLL for (uint32_t dx = 0; dx < Base::kPlaneCount; ++dx) {
                const auto planeVector =
                    Base::PlaneVector::read(in + (first + dx * this->map.planeSize));
                PRAGMA_UNROLL for (uint32_t j = 0; j < Base::kPlaneWidth; ++j) {
                    registers[i].values[j * Base::kPlaneCount + dx] = planeVector.values[j];
                }
            }
        }
    }
};

// Transposes [rows][columns] to [columns][rows]. A shared-memory tile coalesces loads and stores.
template <class T, uint32_t kWidth>
struct Transpose {
    using Vec = Vector<T, kWidth>;
    static constexpr bool kUsesSharedMemory = true;
    static constexpr uint32_t kTileSize = 64;
    static constexpr uint32_t kVectorCount = kTileSize * kTileSize / (kBlockSize * kWidth);
    // One word of padding per row avoids shared-memory bank conflicts.
    using Staging = T[kTileSize][kTileSize + 4 / sizeof(T)];

    uint32_t rowCount, columnCount, inputCount, outputCount, blockCount;
    Divisor tilesPerRow;

    Transpose(uint32_t rowCount, uint32_t columnCount)
        : rowCount(rowCount),
          columnCount(columnCount),
          inputCount(rowCount * columnCount),
          outputCount(inputCount),
          blockCount(divideUp(rowCount, kTileSize) * divideUp(columnCount, kTileSize)),
          tilesPerRow(divideUp(columnCount, kTileSize)) {}

    // Returns the row and the column of a vector within the tile.
    HOST_DEVICE static Divisor::Result getTilePosition(uint32_t thread, uint32_t vectorIndex) {
        const uint32_t index = (vectorIndex * kBlockSize + thread) * kWidth;
        return {index / kTileSize, index % kTileSize};
    }

    HOST_DEVICE void load(const T* in, uint32_t block, uint32_t thread, Staging& tile) const {
        const auto [tileRow, tileColumn] = tilesPerRow.divide(block);
        Vec registers[kVectorCount];
        PRAGMA_UNROLL for (uint32_t i = 0; i < kVectorCount; ++i) {
            const auto [y, x] = getTilePosition(thread, i);
            const uint32_t row = tileRow * kTileSize + y, column = tileColumn * kTileSize + x;
            const bool inside = row < rowCount && column < columnCount;
            registers[i] = inside ? Vec::read(in + (row * columnCount + column)) : Vec{};
        }
        PRAGMA_UNROLL for (uint32_t i = 0; i < kVectorCount; ++i) {
            const auto [y, x] = getTilePosition(thread, i);
            PRAGMA_UNROLL for (uint32_t j = 0; j < kWidth; ++j) {
                tile[y][x + j] = registers[i].values[j];
            }
        }
    }

    HOST_DEVICE void store(T* out, uint32_t block, uint32_t thread, const Staging& tile) const {
        const auto [tileRow, tileColumn] = tilesPerRow.divide(block);
        PRAGMA_UNROLL for (uint32_t i = 0; i < kVectorCount; ++i) {
            const auto [x, y] = getTilePosition(thread, i);
            const uint32_t row = tileRow * kTileSize + y, column = tileColumn * kTileSize + x;
            Vec vector;
            PRAGMA_UNROLL for (uint32_t j = 0; j < kWidth; ++j) vector.values[j] = tile[y + j][x];
            if (row < rowCount && column < columnCount) {
                vector.write(out + (column * rowCount + row));
            }
        }
    }
};

// Calls `run` with the Op of the largest vector width that divides `lengths`. Widths are powers
// of two, so several lengths are passed as their bitwise OR.
template <template <class, uint32_t> class Op, class T,
          uint32_t kWidth = kMaxAccessBytes / sizeof(T), class Run, class... Arguments>
void dispatchByWidth(uintptr_t lengths, Run run, Arguments... arguments) {
    if constexpr (kWidth > 1) {
        if (lengths % kWidth) return dispatchByWidth<Op, T, kWidth / 2>(lengths, run, arguments...);
    }
    run(Op<T, kWidth>(arguments...));
}

// Calls `run` with the operation for `params` and `shape`, which must have passed `validateShape`.
template <class T, class Run>
void dispatchReorg(ReorgParams params, Shape shape, const T* in, const T* out, Run run) {
    const auto c = uint32_t(shape.c), w = uint32_t(shape.w), area = uint32_t(shape.h) * w;
    const auto s = uint32_t(params.stride), elementCount = c * area;
    const uintptr_t addresses = (uintptr_t(in) | uintptr_t(out)) / sizeof(T);

    // Only [reorg3d] is a true space-to-depth. [reorg] reinterprets the same memory as a tensor
    // whose width and height are multiplied by the stride.
    const uint32_t spaceWidth = params.mode == Mode::kReorg3d ? w : w * s;
    const uintptr_t spaceLengths = s == 2 ? addresses | spaceWidth : 1;

    switch (params.mode) {
        case Mode::kDefault:
        case Mode::kReorg3d:
            return dispatchByWidth<SpaceToDepth, T>(spaceLengths, run, elementCount,
                                                    DepthIndexMap(elementCount, spaceWidth, s));
        case Mode::kReverse:
            return dispatchByWidth<DepthToSpace, T>(spaceLengths, run, elementCount,
                                                    DepthIndexMap(elementCount, spaceWidth, s));
        case Mode::kFlatten:
            return dispatchByWidth<Transpose, T>(addresses | c | area, run, c, area);
        case Mode::kFlattenReverse:
            return dispatchByWidth<Transpose, T>(addresses | c | area, run, area, c);
        case Mode::kExtra: {
            const uint32_t paddedCount = elementCount + uint32_t(params.extra);
            return dispatchByWidth<LinearCopy, T>(addresses | elementCount | paddedCount, run,
                                                  elementCount, paddedCount);
        }
    }
}

}  // namespace darknet2trt
