// A reorg layer's parameters, their validation, and their serialization in an engine file.
#pragma once

#include <array>
#include <cinttypes>
#include <cstdarg>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace darknet2trt {

// These values are serialized in engines, and must not change.
enum class Mode : int32_t {
    kDefault = 0,
    kReverse = 1,
    kFlatten = 2,
    kFlattenReverse = 3,
    kExtra = 4,
    kReorg3d = 5,
};

struct ReorgParams {
    Mode mode;
    int32_t stride;
    int32_t extra;
};

// The shape of one image of a batch.
struct Shape {
    int64_t c, h, w;
};

// An error message, or nullptr on success.
using ErrorMessage = const char*;

// Formats a message without allocating. It is valid until the next call on the same thread.
[[gnu::format(printf, 1, 2)]] inline ErrorMessage formatError(const char* format, ...) noexcept {
    static thread_local char message[192];
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return message;
}

// The kernels index one image with 32 bits.
constexpr int64_t kMaxElements = INT32_MAX;

inline ErrorMessage validateParams(ReorgParams params) noexcept {
    if (params.mode < Mode::kDefault || params.mode > Mode::kReorg3d) {
        return formatError("mode must be 0 to 5, got %d", int(params.mode));
    }
    if (params.stride < 1) return formatError("stride must be at least 1, got %d", params.stride);
    if (params.extra < 0) return formatError("extra must be at least 0, got %d", params.extra);
    if (params.extra > 0 && params.mode != Mode::kExtra) {
        return formatError("extra must be 0 unless mode is 4, got %d", params.extra);
    }
    return nullptr;
}

inline bool isReverse(Mode mode) noexcept {
    return mode == Mode::kReverse || mode == Mode::kFlattenReverse;
}

inline ErrorMessage validateShape(ReorgParams params, Shape in) noexcept {
    const auto formatShapeError = [&](const char* requirement) {
        return formatError("%s, got CxHxW=%" PRId64 "x%" PRId64 "x%" PRId64 ", stride=%d, extra=%d",
                           requirement, in.c, in.h, in.w, params.stride, params.extra);
    };
    if (in.c < 1 || in.h < 1 || in.w < 1) return formatShapeError("the input must not be empty");
    if (in.c > (kMaxElements - params.extra) / in.h / in.w) {
        return formatShapeError("one image must have fewer than 2^31 elements");
    }
    if (params.mode == Mode::kExtra) return nullptr;
    const int64_t s = params.stride;
    if (!isReverse(params.mode) && (in.h % s || in.w % s)) {
        return formatShapeError("stride must divide the input's height and width");
    }
    if ((isReverse(params.mode) || params.mode == Mode::kDefault) && in.c % (s * s)) {
        return formatShapeError("the square of stride must divide the input's channels");
    }
    return nullptr;
}

// Returns the output's C, H and W. Size is an integer, or a symbolic TensorRT dimension;
// `constant` converts an integer to a Size.
template <class Size, class Constant>
std::array<Size, 3> computeOutputShape(ReorgParams params, Size c, Size h, Size w,
                                       Constant constant) noexcept {
    if (params.mode == Mode::kExtra) {
        return {c * h * w + constant(params.extra), constant(1), constant(1)};
    }
    const Size s = constant(params.stride);
    if (isReverse(params.mode)) return {c / (s * s), h * s, w * s};
    return {c * s * s, h / s, w / s};
}

// The plugin's serialized form in an engine file. Any change to the layout needs a new kVersion.
struct SerializedParams {
    static constexpr std::array<char, 4> kMagic{'D', 'N', 'R', 'G'};
    static constexpr int32_t kVersion = 1;

    std::array<char, 4> magic;
    int32_t version;
    ReorgParams params;
};
static_assert(sizeof(SerializedParams) == 20, "the serialized layout must have no padding");

inline void serialize(ReorgParams params, void* buffer) noexcept {
    const SerializedParams record{SerializedParams::kMagic, SerializedParams::kVersion, params};
    std::memcpy(buffer, &record, sizeof record);
}

inline ErrorMessage deserialize(const void* buffer, size_t size, ReorgParams& params) noexcept {
    SerializedParams record;
    if (size != sizeof record) {
        return formatError("the serialized length must be %zu bytes, got %zu", sizeof record, size);
    }
    if (!buffer) return "the serialized buffer must not be null";
    std::memcpy(&record, buffer, sizeof record);
    if (record.magic != SerializedParams::kMagic) {
        return "the serialized magic must be DNRG: this data is from another plugin";
    }
    if (record.version != SerializedParams::kVersion) {
        return formatError("the serialized version must be %d, got %d: rebuild the engine",
                           SerializedParams::kVersion, record.version);
    }
    params = record.params;
    return validateParams(params);
}

}  // namespace darknet2trt
