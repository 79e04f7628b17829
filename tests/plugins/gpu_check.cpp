// Runs every mode in both types on a GPU, and compares each result with the host's.
// With --bandwidth, it instead times large tensors against a device copy.
//
// With THROUGH_PLUGIN defined, which requires TensorRT's headers, each case calls the plugin's
// enqueue. Otherwise it calls launchReorg directly.
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "launch.h"
#include "on_host.h"
#ifdef THROUGH_PLUGIN
#include "plugin.h"
#endif

using namespace darknet2trt;

namespace {

const char* const kModeNames[] = {"default",         "reverse", "flatten",
                                  "flatten reverse", "extra",   "reorg3d"};

void exitOnError(ErrorMessage error) {
    if (!error) return;
    std::fprintf(stderr, "error: %s\n", error);
    std::exit(1);
}

void exitOnError(cudaError_t status) {
    if (status != cudaSuccess) exitOnError(cudaGetErrorString(status));
}

template <class T>
std::unique_ptr<T, decltype(&cudaFree)> allocate(size_t elementCount) {
    void* memory = nullptr;
    exitOnError(cudaMalloc(&memory, elementCount * sizeof(T)));
    return {static_cast<T*>(memory), cudaFree};
}

struct TestCase {
    ReorgParams params;
    int32_t batchSize;
    Shape shape;

    size_t getInputCount() const { return batchSize * shape.c * shape.h * shape.w; }
    size_t getOutputCount() const { return getInputCount() + size_t(batchSize) * params.extra; }

    template <class T>
    void enqueue(const T* in, T* out, cudaStream_t stream) const {
#ifdef THROUGH_PLUGIN
        using namespace nvinfer1;
        SerializedParams record;
        serialize(params, &record);
        auto* plugin = static_cast<IPluginV2DynamicExt*>(
            getCreator().deserializePlugin("reorg", &record, sizeof record));
        if (!plugin) exitOnError("deserializePlugin returned nullptr");
        const auto createTensorDesc = [&](int32_t c, int32_t h, int32_t w) {
            return PluginTensorDesc{Dims4(batchSize, c, h, w),
                                    sizeof(T) == 4 ? DataType::kFLOAT : DataType::kHALF,
                                    TensorFormat::kLINEAR, 1};
        };
        const auto [c, h, w] = computeOutputShape(params, shape);
        const auto input = createTensorDesc(shape.c, shape.h, shape.w),
                   output = createTensorDesc(c, h, w);
        const void* const inputs[] = {in};
        void* const outputs[] = {out};
        if (plugin->enqueue(&input, &output, inputs, outputs, nullptr, stream))
            exitOnError("enqueue failed");
        plugin->destroy();
#else
        exitOnError(launchReorg(params, batchSize, shape, in, out, stream));
#endif
    }

    template <class T>
    void printLabel() const {
        std::printf("%-15s FP%zu stride %d %5dx%ldx%ldx%ld", kModeNames[int(params.mode)],
                    8 * sizeof(T), params.stride, batchSize, shape.c, shape.h, shape.w);
    }
};

std::vector<TestCase> createCasesForAllModes(int32_t stride, int32_t extra, int32_t batchSize,
                                             Shape shape) {
    std::vector<TestCase> cases;
    for (int32_t mode = 0; mode < 6; ++mode) {
        cases.push_back(
            {{Mode(mode), stride, Mode(mode) == Mode::kExtra ? extra : 0}, batchSize, shape});
    }
    return cases;
}

// The tensors start `offset` elements into their allocations. The launch is captured in a CUDA
// graph, as in darknet2trt's runtime.
template <class T>
bool matchesHost(const TestCase& test, size_t offset, cudaStream_t stream) {
    std::vector<T> in(test.getInputCount()), expected(test.getOutputCount()),
        actual(test.getOutputCount());
    std::mt19937 random;
    for (T& value : in) value = T(random());
    runOnHost(test.params, test.batchSize, test.shape, in.data(), expected.data());

    const auto inMemory = allocate<T>(offset + in.size());
    const auto outMemory = allocate<T>(offset + actual.size());
    T *const deviceIn = inMemory.get() + offset, *const deviceOut = outMemory.get() + offset;
    exitOnError(
        cudaMemcpyAsync(deviceIn, in.data(), in.size() * sizeof(T), cudaMemcpyDefault, stream));
    exitOnError(cudaMemsetAsync(deviceOut, 0xEE, actual.size() * sizeof(T), stream));

    cudaGraph_t graph;
    cudaGraphExec_t executable;
    exitOnError(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    test.enqueue(deviceIn, deviceOut, stream);
    exitOnError(cudaStreamEndCapture(stream, &graph));
    exitOnError(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    exitOnError(cudaGraphLaunch(executable, stream));
    exitOnError(cudaStreamSynchronize(stream));
    exitOnError(cudaGraphExecDestroy(executable));
    exitOnError(cudaGraphDestroy(graph));

    exitOnError(cudaMemcpy(actual.data(), deviceOut, actual.size() * sizeof(T), cudaMemcpyDefault));
    if (actual == expected) return true;
    test.printLabel<T>();
    std::printf(" offset %zu: differs from the host\n", offset);
    return false;
}

int checkResults(cudaStream_t stream) {
    int passCount = 0, failCount = 0;
    // Together, these shapes and offsets cover every vector width.
    for (const auto& cases : {
             createCasesForAllModes(2, 8, 3, {72, 24, 40}),
             createCasesForAllModes(2, 5, 2, {64, 26, 26}),
             createCasesForAllModes(3, 1, 2, {27, 9, 15}),
             createCasesForAllModes(1, 3, 1, {1, 1, 1}),
         }) {
        for (const TestCase& test : cases) {
            for (const size_t offset : {0, 1, 2, 4}) {
                ++(matchesHost<uint32_t>(test, offset, stream) ? passCount : failCount);
                ++(matchesHost<uint16_t>(test, offset, stream) ? passCount : failCount);
            }
        }
    }
    const TestCase exceedsGridHeight{{Mode::kReorg3d, 2, 0}, 65537, {2, 2, 2}};
    ++(matchesHost<uint16_t>(exceedsGridHeight, 0, stream) ? passCount : failCount);
    std::printf("%d passed, %d failed\n", passCount, failCount);
    return failCount > 0;
}

// Returns the bandwidth of `work` in GB/s, where `bytes` counts both reads and writes.
template <class Work>
double measureBandwidth(size_t bytes, cudaStream_t stream, Work work) {
    constexpr int kRepeatCount = 20;
    cudaEvent_t start, stop;
    exitOnError(cudaEventCreate(&start));
    exitOnError(cudaEventCreate(&stop));
    work();
    exitOnError(cudaEventRecord(start, stream));
    for (int i = 0; i < kRepeatCount; ++i) work();
    exitOnError(cudaEventRecord(stop, stream));
    exitOnError(cudaEventSynchronize(stop));
    float milliseconds;
    exitOnError(cudaEventElapsedTime(&milliseconds, start, stop));
    exitOnError(cudaEventDestroy(start));
    exitOnError(cudaEventDestroy(stop));
    return 1e-6 * bytes * kRepeatCount / milliseconds;
}

template <class T>
void reportBandwidth(const TestCase& test, cudaStream_t stream) {
    const auto in = allocate<T>(test.getInputCount()), out = allocate<T>(test.getOutputCount());
    const size_t bytes = test.getInputCount() * sizeof(T);
    exitOnError(cudaMemsetAsync(in.get(), 1, bytes, stream));
    const double copy = measureBandwidth(2 * bytes, stream, [&] {
        exitOnError(cudaMemcpyAsync(out.get(), in.get(), bytes, cudaMemcpyDeviceToDevice, stream));
    });
    const double reorg = measureBandwidth(bytes + test.getOutputCount() * sizeof(T), stream,
                                          [&] { test.enqueue(in.get(), out.get(), stream); });
    test.printLabel<T>();
    std::printf("  %5.0f GB/s, copy %5.0f GB/s, %3.0f %%\n", reorg, copy, 100 * reorg / copy);
}

int reportBandwidths(cudaStream_t stream) {
    // Each tensor is over 128 MB, to be larger than the L2 cache.
    for (const auto& cases : {
             createCasesForAllModes(2, 8, 16, {64, 256, 256}),
             createCasesForAllModes(2, 5, 1024, {64, 38, 38}),
             createCasesForAllModes(3, 1, 16, {81, 243, 243}),
         }) {
        for (const TestCase& test : cases) {
            reportBandwidth<uint32_t>(test, stream);
            reportBandwidth<uint16_t>(test, stream);
        }
    }
    return 0;
}

}  // namespace

int main(int argc, char** argv) {
    cudaStream_t stream;
    exitOnError(cudaStreamCreate(&stream));
    const bool measuresBandwidth = argc > 1 && std::string(argv[1]) == "--bandwidth";
    const int status = measuresBandwidth ? reportBandwidths(stream) : checkResults(stream);
    exitOnError(cudaStreamDestroy(stream));
    return status;
}
