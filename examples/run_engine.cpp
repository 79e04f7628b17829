// Runs a detector's engine of batch 1, from classic TensorRT 8.2 or later, without Python. The
// engine may come from `build` or trtexec. This compiles against TensorRT's headers, but has never
// been run.
//
//     apt install libstb-dev
//     g++ -std=c++14 -O3 -ffp-contract=off examples/run_engine.cpp -o run_engine -Iplugins/include
//         -I/usr/local/cuda/include -L/usr/local/cuda/lib64 -lnvinfer -lcudart -lstb
//     ./run_engine ENGINE IMAGE FIT PAD_VALUE [NMS_BETA]
//
// `darknet2trt inspect MODEL --json` prints FIT, PAD_VALUE and NMS_BETA.

#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>
#include <stb/stb_image.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <memory>

#include "darknet2trt.h"

struct Logger : nvinfer1::ILogger {
    void log(Severity severity, const char* message) noexcept override {
        if (severity <= Severity::kWARNING) std::cerr << message << '\n';
    }
} logger;

void require(bool succeeded, const std::string& action) {
    if (!succeeded) throw std::runtime_error("cannot " + action);
}

template <class T>
std::unique_ptr<T> take_ownership(T* object, const std::string& action) {
    require(object != nullptr, action);
    return std::unique_ptr<T>(object);
}

std::string read_file(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    require(file.is_open(), "read " + path);
    return {std::istreambuf_iterator<char>(file), {}};
}

struct Tensor {
    std::string name;
    nvinfer1::Dims shape;
    float* values = nullptr;
};

// Returns the engine's input and output tensors, in binding order.
std::vector<Tensor> get_io_tensors(const nvinfer1::ICudaEngine& engine) {
    std::vector<Tensor> tensors;
#if NV_TENSORRT_MAJOR == 8 && NV_TENSORRT_MINOR < 5
    for (int index = 0; index < engine.getNbBindings(); ++index)
        tensors.push_back({engine.getBindingName(index), engine.getBindingDimensions(index)});
#else
    for (int index = 0; index < engine.getNbIOTensors(); ++index) {
        const char* name = engine.getIOTensorName(index);
        tensors.push_back({name, engine.getTensorShape(name)});
    }
#endif
    return tensors;
}

void run_engine(const std::string& engine_path, const std::string& image_path, darknet::Fit fit,
                float pad_value, const darknet::Nms& nms) {
    const std::string plan = read_file(engine_path);
    const auto runtime = take_ownership(nvinfer1::createInferRuntime(logger), "start TensorRT");
    const auto engine = take_ownership(runtime->deserializeCudaEngine(plan.data(), plan.size()),
                                       "load " + engine_path);
    const auto context = take_ownership(engine->createExecutionContext(), "create a context");

    // Both the CPU and the GPU can access managed memory. It is freed when the program ends.
    std::map<std::string, Tensor> tensors;
    std::vector<void*> bindings;
    for (Tensor tensor : get_io_tensors(*engine)) {
        require(tensor.shape.d[0] == 1, "run an engine of batch size " +
                                            std::to_string(tensor.shape.d[0]) + ": expected 1");
        std::size_t size_bytes = sizeof(float);
        for (int axis = 0; axis < tensor.shape.nbDims; ++axis) size_bytes *= tensor.shape.d[axis];
        void* memory = nullptr;
        require(cudaMallocManaged(&memory, size_bytes) == cudaSuccess, "allocate memory");
        bindings.push_back(memory);
        tensor.values = static_cast<float*>(memory);
        tensors[tensor.name] = tensor;
    }
    require(tensors.count("boxes"), "run a classifier with this example");
    const auto get_dimension = [&](const char* name, int axis) {
        return static_cast<int>(tensors.at(name).shape.d[axis]);
    };

    int width = 0, height = 0;
    unsigned char* pixels = stbi_load(image_path.c_str(), &width, &height, nullptr, 3);
    require(pixels != nullptr, "read " + image_path);
    const darknet::Size network{get_dimension("images", 3), get_dimension("images", 2)};
    const darknet::Placement placement = darknet::place({width, height}, network, fit);
    darknet::fit(darknet::Image::rgb(pixels, width, height, 3LL * width), placement,
                 get_dimension("images", 1), pad_value, tensors.at("images").values);
    stbi_image_free(pixels);

    require(context->executeV2(bindings.data()), "run the engine");

    const darknet::Outputs outputs{tensors.at("boxes").values, tensors.at("scores").values,
                                   get_dimension("scores", 1), get_dimension("scores", 2),
                                   tensors["objectness"].values};
    for (const darknet::Detection& detection : darknet::detect(outputs, placement, 0.25f, nms))
        std::cout << detection.class_id << ' ' << detection.confidence << ' ' << detection.box.left
                  << ' ' << detection.box.top << ' ' << detection.box.right << ' '
                  << detection.box.bottom << '\n';
}

int main(int argc, char** argv) {
    try {
        if (argc != 5 && argc != 6)
            throw std::invalid_argument("usage: run_engine ENGINE IMAGE FIT PAD_VALUE [NMS_BETA]");
        darknet::Nms nms;
        nms.uses_beta = argc == 6;
        if (nms.uses_beta) nms.beta = std::stof(argv[5]);
        run_engine(argv[1], argv[2], darknet::fit_named(argv[3]), std::stof(argv[4]), nms);
    } catch (const std::exception& error) {
        std::cerr << "error: " << error.what() << '\n';
        return 1;
    }
}
