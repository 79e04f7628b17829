// Loads a parser as nvinfer does, and calls it on the arrays in the working directory.
//
//     LIBRARY FUNCTION WIDTH HEIGHT

#include <dlfcn.h>

#include <map>

#include "nvdsinfer_custom_impl.h"
#include "raw_files.h"

int main(int, char** argv) {
    void* library = dlopen(argv[1], RTLD_LAZY);
    void* function = library ? dlsym(library, argv[2]) : nullptr;
    if (!function) {
        std::fprintf(stderr, "%s\n", dlerror());
        return 1;
    }

    std::map<std::string, std::vector<float>> arrays;
    std::vector<NvDsInferLayerInfo> layers;
    for (const char* name : {"picture", "scores", "objectness", "boxes"}) {
        std::vector<float>& values = arrays[name] = read_array<float>(name);
        NvDsInferLayerInfo layer{};
        layer.dataType = FLOAT;
        layer.inferDims.numElements = values.size();
        layer.layerName = name;
        layer.buffer = values.data();
        if (!values.empty()) layers.push_back(layer);
    }
    NvDsInferNetworkInfo network{};
    network.width = std::stoi(argv[3]);
    network.height = std::stoi(argv[4]);
    NvDsInferParseDetectionParams parameters;
    parameters.perClassPreclusterThreshold = read_array<float>("thresholds");
    parameters.numClassesConfigured = parameters.perClassPreclusterThreshold.size();

    std::vector<NvDsInferObjectDetectionInfo> objects;
    const auto parse = reinterpret_cast<NvDsInferParseCustomFunc>(function);
    if (!parse(layers, network, parameters, objects)) return 1;
    for (const NvDsInferObjectDetectionInfo& object : objects)
        write_floats({object.left, object.top, object.width, object.height,
                      object.detectionConfidence, static_cast<float>(object.classId)});
}
