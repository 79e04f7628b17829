// nvinfer's engine-create-func-name, for FP16 and INT8. With TensorRT 10, nvinfer's own builder
// passes layer-device-precision on only as a hint, so a head could end up in FP16. It also allows
// INT8 only given a calibration file, though the ONNX file contains its scales.

#include <NvOnnxParser.h>

#include <fstream>
#include <iostream>
#include <memory>
#include <set>

#include "nvdsinfer_context.h"
#include "nvdsinfer_custom_impl.h"

namespace {

using namespace nvinfer1;

struct Logger : ILogger {
    void log(Severity severity, const char* message) noexcept override {
        if (severity <= Severity::kWARNING) std::cerr << "TensorRT: " << message << '\n';
    }
} logger;

void set_precisions(INetworkDefinition& network, IBuilderConfig& config,
                    const NvDsInferContextInitParams& parameters) {
    char** const first = parameters.layerDevicePrecisions;
    const std::set<std::string> entries(first, first + parameters.numLayerDevicePrecisions);
    for (int index = 0; index < network.getNbLayers(); ++index) {
        ILayer& layer = *network.getLayer(index);
        if (layer.getType() == LayerType::kQUANTIZE) config.setFlag(BuilderFlag::kINT8);
        if (!entries.count(std::string(layer.getName()) + ":fp32:gpu")) continue;
        config.setFlag(BuilderFlag::kPREFER_PRECISION_CONSTRAINTS);
        config.setDeviceType(&layer, DeviceType::kGPU);
        layer.setPrecision(DataType::kFLOAT);
        if (layer.getOutput(0)->getType() == DataType::kFLOAT)  // a comparison outputs bool
            layer.setOutputType(0, DataType::kFLOAT);
    }
}

void add_batch_profile(IBuilder& builder, IBuilderConfig& config, const ITensor& input,
                       int max_batch_size) {
    IOptimizationProfile* profile = builder.createOptimizationProfile();
    Dims shape = input.getDimensions();
    shape.d[0] = 1;
    profile->setDimensions(input.getName(), OptProfileSelector::kMIN, shape);
    shape.d[0] = max_batch_size;
    profile->setDimensions(input.getName(), OptProfileSelector::kOPT, shape);
    profile->setDimensions(input.getName(), OptProfileSelector::kMAX, shape);
    config.addOptimizationProfile(profile);
}

}  // namespace

// nvinfer has already set the flag for network-mode in `config`.
extern "C" bool NvDsInferBuildDarknet(IBuilder* builder, IBuilderConfig* config,
                                      const NvDsInferContextInitParams* parameters, DataType,
                                      ICudaEngine*& engine) {
    const auto flags = 1U << static_cast<int>(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH);
    const std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(flags));
    if (!network) return false;
    const std::unique_ptr<nvonnxparser::IParser> parser(
        nvonnxparser::createParser(*network, logger));
    const int verbosity = static_cast<int>(ILogger::Severity::kWARNING);
    if (!parser || !parser->parseFromFile(parameters->onnxFilePath, verbosity)) return false;
    set_precisions(*network, *config, *parameters);
    add_batch_profile(*builder, *config, *network->getInput(0), parameters->maxBatchSize);
    const std::unique_ptr<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
    if (!plan) return false;

    // nvinfer saves its own copy in the working directory, but does not load it from there.
    std::ofstream file(parameters->modelEngineFilePath, std::ios::binary);
    if (!file.write(static_cast<const char*>(plan->data()), plan->size()).flush())
        std::cerr << "WARNING: cannot write " << parameters->modelEngineFilePath
                  << ", so the next start will build the engine again\n";

    static IRuntime* const runtime = createInferRuntime(logger);  // it must outlive every engine
    engine = runtime ? runtime->deserializeCudaEngine(plan->data(), plan->size()) : nullptr;
    return engine != nullptr;
}

static_assert(
    std::is_same<decltype(&NvDsInferBuildDarknet), NvDsInferEngineCreateCustomFunc>::value,
    "NvDsInferBuildDarknet must match this DeepStream's NvDsInferEngineCreateCustomFunc");
