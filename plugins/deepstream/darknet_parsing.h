// Converts one frame's output layers to the objects that nvinfer expects. This file needs no
// DeepStream headers; darknet_parser.cpp holds the code that does.

#ifndef DARKNET_PARSING_H
#define DARKNET_PARSING_H

#include <map>

#include "darknet2trt.h"

namespace darknet {
namespace deepstream {

struct Layer {
    const float* values;
    std::size_t count;
};

using Layers = std::map<std::string, Layer>;

// A detection in the pixel coordinates of the network's input. nvinfer maps it to the frame.
struct Object {
    float left, top, width, height, confidence;
    int class_id;
};

inline const Layer& get_layer(const Layers& layers, const std::string& name) {
    const auto entry = layers.find(name);
    if (entry == layers.end())
        throw std::runtime_error("the model has no FP32 output layer `" + name + "`");
    return entry->second;
}

inline const float* get_values(const Layers& layers, const std::string& name,
                               std::size_t expected_count) {
    const Layer& layer = get_layer(layers, name);
    if (layer.count != expected_count)
        throw std::runtime_error("the layer `" + name + "` must have " +
                                 std::to_string(expected_count) + " values, got " +
                                 std::to_string(layer.count));
    return layer.values;
}

inline Outputs get_outputs(const Layers& layers) {
    const std::size_t coordinate_count = get_layer(layers, "boxes").count;
    if (coordinate_count < 4)
        throw std::runtime_error("the layer `boxes` must have at least 4 values, got " +
                                 std::to_string(coordinate_count));
    const std::size_t row_count = coordinate_count / 4;
    const std::size_t class_count = get_layer(layers, "scores").count / row_count;
    Outputs outputs{get_values(layers, "boxes", row_count * 4),
                    get_values(layers, "scores", row_count * class_count),
                    static_cast<int>(row_count), static_cast<int>(class_count)};
    if (layers.count("objectness"))
        outputs.objectness = get_values(layers, "objectness", row_count);
    return outputs;
}

// Returns the size of the frame within the network's input. nvinfer does not pass it to a parser,
// so a letterboxed model outputs it as the layer `picture`.
inline Size get_region_size(const Layers& layers, Size network) {
    if (!layers.count("picture")) return network;
    const float* size = get_values(layers, "picture", 2);
    if (!(size[0] >= 0 && size[0] <= network.width && size[1] >= 0 && size[1] <= network.height))
        throw std::runtime_error("the layer `picture` must be a size from 0x0 to " +
                                 detail::format_size(network.width, network.height) + ", got " +
                                 std::to_string(size[0]) + "x" + std::to_string(size[1]));
    return {static_cast<int>(size[0]), static_cast<int>(size[1])};
}

// `thresholds` has one entry per configured class. Any further classes of the model are dropped.
inline std::vector<Object> parse_objects(const Layers& layers, Size network,
                                         std::vector<float> thresholds, const Nms& nms) {
    const Outputs outputs = get_outputs(layers);
    const Size region = get_region_size(layers, network);
    if (region.width == 0 || region.height == 0) return {};  // the frame is entirely black
    thresholds.resize(outputs.classes, std::numeric_limits<float>::infinity());
    const Span x = detail::make_span(region.width, region.width, network.width, Fit::letterbox);
    const Span y = detail::make_span(region.height, region.height, network.height, Fit::letterbox);

    // Before 6.2, nvinfer drops a box that ends below the frame, even if only by its own rounding.
    const float max_y = region.height - network.height * 1e-6f;
    std::vector<Object> objects;
    for (const Detection& detection :
         detect(outputs, {x, y, network, Fit::letterbox}, thresholds, nms)) {
        const Box& box = detection.box;
        const float top = std::min(box.top, max_y), bottom = std::min(box.bottom, max_y);
        // A class tree thresholds the objectness, but nvinfer thresholds the confidence again.
        const float confidence = std::max(detection.confidence, thresholds[detection.class_id]);
        objects.push_back({x.offset + box.left, y.offset + top, box.right - box.left, bottom - top,
                           confidence, detection.class_id});
    }
    return objects;
}

}  // namespace deepstream
}  // namespace darknet

#endif  // DARKNET_PARSING_H
