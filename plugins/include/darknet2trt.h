// Darknet's preprocessing and postprocessing, for a program that runs an engine or an ONNX file
// from darknet2trt. It requires only C++14 and the standard library.
//
//     auto placement = darknet::place({image.width, image.height}, {608, 608}, Fit::letterbox);
//     darknet::fit(image, placement, 3, 0.5f, input);
//     ... run the network ...
//     auto detections = darknet::detect({boxes, scores, rows, classes}, placement, 0.25f, {0.45f});
//
// With -ffp-contract=off the results are bit-identical to those of `darknet2trt run`. The part
// outside `#ifndef __CUDACC_RTC__` is also compiled into darknet2trt's CUDA kernels.

#ifndef DARKNET2TRT_H
#define DARKNET2TRT_H

#ifdef __CUDACC__
#define DARKNET_INLINE __host__ __device__ inline
#else
#define DARKNET_INLINE inline
#endif

#ifndef __CUDACC_RTC__
#include <math.h>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>
#endif

namespace darknet {

struct alignas(16) Box {
    float left, top, right, bottom;
};

// One axis: `source` pixels are resized to `resized`, and start at `offset` of the network's input.
struct Span {
    int source, resized, offset;
    float step;    // source pixels per resized pixel, with the corners aligned
    float margin;  // the image's offset, as a fraction of the input size
    float zoom;    // the scale from normalized input to normalized image coordinates
};

// NMS parameters. `uses_beta` is false if nms_beta is null in the engine's JSON file.
struct Nms {
    float limit = 0.45f;     // the IoU threshold
    bool uses_beta = false;  // DIoU-NMS: subtract a center-distance penalty from the IoU
    float beta = 0;
    bool is_agnostic = false;  // one class per box, and NMS compares the boxes of all classes
};

namespace detail {

// On a CPU, fminf and fmaxf are slow library calls.
template <class T>
DARKNET_INLINE T min_of(T a, T b) {
    return a < b ? a : b;
}

template <class T>
DARKNET_INLINE T max_of(T a, T b) {
    return a > b ? a : b;
}

DARKNET_INLINE float square(float value) {
    return value * value;
}

// Returns the index of the resized pixel nearest to `input_index` of the network's input.
DARKNET_INLINE int clamp_to_resized(const Span& span, int input_index) {
    return max_of(0, min_of(input_index - span.offset, span.resized - 1));
}

DARKNET_INLINE bool is_outside(const Span& span, int input_index) {
    return input_index < span.offset || input_index >= span.offset + span.resized;
}

// The byte offsets and weights of the two source pixels that one resized pixel interpolates.
struct Sample {
    long long first, second;
    float first_weight, second_weight;
};

DARKNET_INLINE Sample make_sample(const Span& span, long long stride, float position) {
    const float integer_part = floorf(position), fraction = position - integer_part;
    const int first = min_of(static_cast<int>(integer_part), span.source - 1);
    const int second = min_of(first + 1, span.source - 1);
    return {first * stride, second * stride, 1 - fraction, fraction};
}

DARKNET_INLINE Sample sample_column(const Span& span, long long stride, int input_index) {
    const int column = clamp_to_resized(span, input_index);
    const float position = column == span.resized - 1 ? span.source - 1 : column * span.step;
    return make_sample(span, stride, position);
}

DARKNET_INLINE Sample sample_row(const Span& span, long long stride, int input_index) {
    const int row = clamp_to_resized(span, input_index);
    Sample y_sample = make_sample(span, stride, row * span.step);
    // As in Darknet, the last row omits the second term, so rounding can make it almost black.
    if (row == span.resized - 1) y_sample.second_weight = 0;
    return y_sample;
}

// Reads one channel of the network's input from an image's pixels.
struct Channel {
    const unsigned char* pixels;
    long long stride;  // bytes from red to green
    int index;
    bool is_gray;
    bool is_opaque = false;  // true for the alpha channel of an image without alpha

    DARKNET_INLINE float read_pixel(long long offset) const {
        if (is_opaque) return 1;
        const unsigned char* red = pixels + offset;
        const int value = is_gray ? (77 * red[0] + 150 * red[stride] + 29 * red[2 * stride]) >> 8
                                  : red[index * stride];
        return value / 255.0f;
    }

    DARKNET_INLINE float interpolate_row(long long row, const Sample& x_sample) const {
        return x_sample.first_weight * read_pixel(row + x_sample.first) +
               x_sample.second_weight * read_pixel(row + x_sample.second);
    }

    DARKNET_INLINE float blend(const Sample& x_sample, const Sample& y_sample) const {
        return y_sample.first_weight * interpolate_row(y_sample.first, x_sample) +
               y_sample.second_weight * interpolate_row(y_sample.second, x_sample);
    }
};

// Maps `box` from normalized input coordinates to normalized image coordinates, without clipping.
DARKNET_INLINE Box to_image(const Box& box, const Span& x, const Span& y) {
    return {(box.left - x.margin) * x.zoom, (box.top - y.margin) * y.zoom,
            (box.right - x.margin) * x.zoom, (box.bottom - y.margin) * y.zoom};
}

// Returns true if the IoU (or DIoU) of `a` and `b` exceeds `nms.limit`. The center distance depends
// on the coordinate system, so the boxes must come from `to_image` to match Darknet.
DARKNET_INLINE bool overlaps(const Box& a, const Box& b, const Nms& nms) {
    const float intersection = max_of(min_of(a.right, b.right) - max_of(a.left, b.left), 0.0f) *
                               max_of(min_of(a.bottom, b.bottom) - max_of(a.top, b.top), 0.0f);
    if (!(intersection > 0)) return false;
    const float iou = intersection / ((a.right - a.left) * (a.bottom - a.top) +
                                      (b.right - b.left) * (b.bottom - b.top) - intersection);
    if (!(iou > nms.limit)) return false;
    if (!nms.uses_beta) return true;
    const float diagonal = square(max_of(a.right, b.right) - min_of(a.left, b.left)) +
                           square(max_of(a.bottom, b.bottom) - min_of(a.top, b.top));
    const float distance = square((a.left + a.right - b.left - b.right) / 2) +
                           square((a.top + a.bottom - b.top - b.bottom) / 2);
    return iou - powf(distance / diagonal, nms.beta) > nms.limit;
}

}  // namespace detail

#ifndef __CUDACC_RTC__

enum class Fit { stretch, letterbox, crop };

// Parses the `fit` value of an engine's JSON file.
inline Fit fit_named(const std::string& name) {
    if (name == "stretch") return Fit::stretch;
    if (name == "letterbox") return Fit::letterbox;
    if (name == "crop") return Fit::crop;
    throw std::invalid_argument("fit must be stretch, letterbox or crop, got " + name);
}

struct Size {
    int width, height;
};

// The resize transform from an image to the network's input, and its inverse for boxes.
struct Placement {
    Span x, y;
    Size network;
    Fit fit;
};

// A view of 8-bit pixels. Strides are in bytes.
struct Image {
    const unsigned char* red;  // of the top left pixel
    int width, height;
    long long row_stride, pixel_stride;
    long long channel_stride;  // from red to green

    static Image rgb(const unsigned char* pixels, int width, int height, long long row_stride) {
        return {pixels, width, height, row_stride, 3, 1};
    }

    // For an OpenCV matrix: Image::bgr(mat.data, mat.cols, mat.rows, mat.step).
    static Image bgr(const unsigned char* pixels, int width, int height, long long row_stride) {
        return {pixels + 2, width, height, row_stride, 3, -1};
    }

    static Image gray(const unsigned char* pixels, int width, int height, long long row_stride) {
        return {pixels, width, height, row_stride, 1, 0};
    }
};

// The network's output tensors for one image.
struct Outputs {
    const float* boxes;   // rows x 4
    const float* scores;  // rows x classes
    int rows, classes;
    const float* objectness = nullptr;  // rows; only a model with a class tree has it
};

struct Detection {
    Box box;  // in the image's pixels, clipped to it
    float confidence;
    int class_id;
};

namespace detail {

inline std::string format_size(int width, int height) {
    return std::to_string(width) + "x" + std::to_string(height);
}

inline Span make_span(int source, long long resized, int network, Fit fit) {
    if (resized > std::numeric_limits<int>::max())
        throw std::invalid_argument(
            "the image's aspect ratio is too large to crop: the resized side must be less than "
            "2^31 pixels, got " +
            std::to_string(resized));
    const int size = static_cast<int>(resized), offset = (network - size) / 2;
    // Darknet does not round a letterbox's margin when it maps boxes back.
    const double margin = fit == Fit::crop ? offset : (network - size) / 2.0;
    return {source,
            size,
            offset,
            static_cast<float>(source - 1) / static_cast<float>(max_of(size - 1, 1)),
            static_cast<float>(margin / network),
            static_cast<float>(static_cast<double>(network) / size)};
}

inline bool exceeds_bound(float value, float bound) {
    return !(fabsf(value) <= bound);  // true for NaN
}

// Calls `visit` with the index of each value whose magnitude exceeds `bound`. Such values are rare,
// so whole blocks are tested first, in a loop that compilers vectorize.
template <class Visit>
void visit_exceeding(const float* values, std::size_t count, float bound, Visit visit) {
    constexpr std::size_t BLOCK_SIZE = 128;
    for (std::size_t start = 0; start < count; start += BLOCK_SIZE) {
        if (start + BLOCK_SIZE <= count) {
            int any_exceeds = 0;
            for (std::size_t i = 0; i < BLOCK_SIZE; ++i)
                any_exceeds |= -exceeds_bound(values[start + i], bound);
            if (!any_exceeds) continue;
        }
        for (std::size_t i = start; i < min_of(start + BLOCK_SIZE, count); ++i)
            if (exceeds_bound(values[i], bound)) visit(i);
    }
}

constexpr float MAX_FLOAT = std::numeric_limits<float>::max();

[[noreturn]] inline void throw_not_finite() {
    throw std::runtime_error(
        "the network's output must be finite, got NaN or infinity: use FP32; if the error "
        "persists, the weights have diverged");
}

inline void require_finite(const float* values, std::size_t count) {
    visit_exceeding(values, count, MAX_FLOAT, [](std::size_t) { throw_not_finite(); });
}

struct Candidate {
    Box box;  // in normalized image coordinates
    float score;
    int class_id;
    std::size_t row;
};

// Orders by descending score, then by ascending row, then by ascending class_id.
inline bool has_higher_rank(const Candidate& a, const Candidate& b) {
    return std::tie(b.score, a.row, a.class_id) < std::tie(a.score, b.row, b.class_id);
}

inline std::vector<Candidate> filter_candidates(const Outputs& outputs, const Placement& placement,
                                                const std::vector<float>& thresholds) {
    const std::size_t row_count = outputs.rows, class_count = outputs.classes;
    require_finite(outputs.boxes, row_count * 4);
    if (outputs.objectness) require_finite(outputs.objectness, row_count);

    const float min_threshold = *std::min_element(thresholds.begin(), thresholds.end());
    const float bound = outputs.objectness ? 0 : min_of(min_threshold, MAX_FLOAT);
    std::vector<Candidate> candidates;
    visit_exceeding(outputs.scores, row_count * class_count, bound, [&](std::size_t index) {
        const float score = outputs.scores[index];
        if (exceeds_bound(score, MAX_FLOAT)) throw_not_finite();
        const std::size_t row = index / class_count, class_id = index % class_count;
        const float threshold = thresholds[class_id];
        if (outputs.objectness ? score > 0 && outputs.objectness[row] > threshold
                               : score > threshold) {
            const float* corners = outputs.boxes + row * 4;
            const Box box{corners[0], corners[1], corners[2], corners[3]};
            candidates.push_back(
                {to_image(box, placement.x, placement.y), score, static_cast<int>(class_id), row});
        }
    });
    return candidates;
}

inline float to_pixels(float fraction, const Span& span) {
    return min_of(max_of(fraction, 0.0f), 1.0f) * span.source;
}

}  // namespace detail

// Computes the transform that resizes `image` to `network` in the mode `fit`.
inline Placement place(Size image, Size network, Fit fit) {
    if (std::min(image.width, image.height) < 1)
        throw std::invalid_argument("image must be at least 1x1, got " +
                                    detail::format_size(image.width, image.height));
    if (std::min(network.width, network.height) < 1)
        throw std::invalid_argument("network must be at least 1x1, got " +
                                    detail::format_size(network.width, network.height));
    const long long image_width = image.width, image_height = image.height;
    long long width = network.width, height = network.height;
    if (fit == Fit::crop) {  // the short side becomes the network's width, whichever side it is
        const long long short_side = std::min(image_width, image_height);
        width = image_width * network.width / short_side;
        height = image_height * network.width / short_side;
    } else if (fit == Fit::letterbox) {
        if (width * image_height < height * image_width)
            height = std::max(image_height * width / image_width, 1LL);
        else
            width = std::max(image_width * height / image_height, 1LL);
    }
    return {detail::make_span(image.width, width, network.width, fit),
            detail::make_span(image.height, height, network.height, fit), network, fit};
}

// Resizes `image` into `input`: channels x height x width floats. Letterbox padding is `pad_value`.
inline void fit(const Image& image, const Placement& placement, int channels, float pad_value,
                float* input) {
    const Span &x = placement.x, &y = placement.y;
    if (channels != 1 && channels != 3)
        throw std::invalid_argument("channels must be 1 or 3, got " + std::to_string(channels));
    if (image.width != x.source || image.height != y.source)
        throw std::invalid_argument("placement is for an image of " +
                                    detail::format_size(x.source, y.source) + ", got " +
                                    detail::format_size(image.width, image.height));

    std::vector<detail::Sample> columns;
    for (int column = 0; column < placement.network.width; ++column)
        columns.push_back(detail::sample_column(x, image.pixel_stride, column));
    const bool is_padded = placement.fit == Fit::letterbox;  // a crop replicates the image's edge
    for (int index = 0; index < channels; ++index) {
        const detail::Channel channel{image.red, image.channel_stride, index, channels == 1};
        for (int row = 0; row < placement.network.height; ++row) {
            const detail::Sample y_sample = detail::sample_row(y, image.row_stride, row);
            for (int column = 0; column < placement.network.width; ++column) {
                const bool outside = detail::is_outside(y, row) || detail::is_outside(x, column);
                *input++ =
                    is_padded && outside ? pad_value : channel.blend(columns[column], y_sample);
            }
        }
    }
}

// Applies each class's threshold and then NMS. Detections are sorted by descending confidence. A
// box appears once per class, unless `nms.is_agnostic` is set. Throws if an output is not finite.
inline std::vector<Detection> detect(const Outputs& outputs, const Placement& placement,
                                     const std::vector<float>& thresholds, const Nms& nms = {}) {
    if (outputs.rows < 0)
        throw std::invalid_argument("outputs.rows must be at least 0, got " +
                                    std::to_string(outputs.rows));
    if (outputs.classes < 1)
        throw std::invalid_argument("outputs.classes must be at least 1, got " +
                                    std::to_string(outputs.classes));
    if (thresholds.size() != static_cast<std::size_t>(outputs.classes))
        throw std::invalid_argument(
            "thresholds must have outputs.classes=" + std::to_string(outputs.classes) +
            " entries, got " + std::to_string(thresholds.size()));
    std::vector<detail::Candidate> candidates =
        detail::filter_candidates(outputs, placement, thresholds);
    std::sort(candidates.begin(), candidates.end(), detail::has_higher_rank);

    const Span &x = placement.x, &y = placement.y;
    std::vector<std::vector<Box>> kept_by_class(thresholds.size());
    std::vector<bool> is_row_visited(outputs.rows);
    std::vector<Detection> detections;
    for (const detail::Candidate& candidate : candidates) {
        // A row's first candidate has its best class.
        if (nms.is_agnostic && is_row_visited[candidate.row]) continue;
        is_row_visited[candidate.row] = true;
        const Box& box = candidate.box;
        std::vector<Box>& kept_boxes = kept_by_class[nms.is_agnostic ? 0 : candidate.class_id];
        const auto suppresses = [&](const Box& other) { return detail::overlaps(other, box, nms); };
        if (std::any_of(kept_boxes.begin(), kept_boxes.end(), suppresses)) continue;
        kept_boxes.push_back(box);
        const Box pixels{detail::to_pixels(box.left, x), detail::to_pixels(box.top, y),
                         detail::to_pixels(box.right, x), detail::to_pixels(box.bottom, y)};
        detections.push_back({pixels, candidate.score, candidate.class_id});
    }
    return detections;
}

// An overload with one threshold for all classes.
inline std::vector<Detection> detect(const Outputs& outputs, const Placement& placement,
                                     float threshold = 0.25f, const Nms& nms = {}) {
    const std::vector<float> thresholds(std::max(outputs.classes, 0), threshold);
    return detect(outputs, placement, thresholds, nms);
}

#endif  // __CUDACC_RTC__

}  // namespace darknet

#endif  // DARKNET2TRT_H
