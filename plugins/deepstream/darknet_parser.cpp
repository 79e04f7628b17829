// nvinfer's parse-bbox-func-name. The Makefile defines the NMS_* and AGNOSTIC_NMS macros.

#include <iostream>

#include "darknet_parsing.h"
#include "nvdsinfer_custom_impl.h"

static_assert(NMS_LIMIT >= 0 && NMS_LIMIT <= 1, "NMS must be in [0, 1]: for 45%, use NMS=0.45");

extern "C" bool NvDsInferParseDarknet(const std::vector<NvDsInferLayerInfo>& outputs,
                                      const NvDsInferNetworkInfo& network,
                                      const NvDsInferParseDetectionParams& parameters,
                                      std::vector<NvDsInferObjectDetectionInfo>& objects) {
    darknet::deepstream::Layers layers;
    for (const NvDsInferLayerInfo& layer : outputs)
        if (layer.dataType == FLOAT)
            layers[layer.layerName] = {static_cast<const float*>(layer.buffer),
                                       layer.inferDims.numElements};
    const darknet::Size size{static_cast<int>(network.width), static_cast<int>(network.height)};
    const darknet::Nms nms{NMS_LIMIT, NMS_USES_BETA, NMS_BETA, AGNOSTIC_NMS};

    try {
        for (const darknet::deepstream::Object& detection : darknet::deepstream::parse_objects(
                 layers, size, parameters.perClassPreclusterThreshold, nms)) {
            NvDsInferObjectDetectionInfo object{};  // later releases have more fields
            object.classId = detection.class_id;
            object.left = detection.left;
            object.top = detection.top;
            object.width = detection.width;
            object.height = detection.height;
            object.detectionConfidence = detection.confidence;
            objects.push_back(object);
        }
    } catch (const std::exception& error) {
        std::cerr << "ERROR: NvDsInferParseDarknet skips a frame: " << error.what() << '\n';
    }
    return true;  // on false, nvinfer continues with an uninitialized result
}

static_assert(std::is_same<decltype(&NvDsInferParseDarknet), NvDsInferParseCustomFunc>::value,
              "NvDsInferParseDarknet must match this DeepStream's NvDsInferParseCustomFunc");
