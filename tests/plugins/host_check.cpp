// Exposes to Python the parts of the plugin that need neither TensorRT nor a GPU.
//
//   host_check reorg MODE STRIDE EXTRA N C H W BYTES OFFSET
//       Reads a tensor from stdin. Writes "C H W\n" and the output tensor to stdout.
//   host_check roundtrip
//       Deserializes stdin, and serializes the result to stdout.
//   host_check divide
//       Exits with status 0 if Divisor is exact.
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "on_host.h"

using namespace darknet2trt;

static void exitOnError(ErrorMessage error) {
    if (!error) return;
    std::fputs(error, stderr);
    std::exit(2);
}

// Both tensors start `offset` elements into their buffers, and end at the buffers' end.
template <class T>
static void runReorg(ReorgParams params, int64_t batchSize, Shape shape, int64_t offset) {
    exitOnError(validateParams(params));
    exitOnError(validateShape(params, shape));
    const auto [c, h, w] = computeOutputShape(params, shape);
    std::vector<T> in(offset + batchSize * shape.c * shape.h * shape.w);
    std::vector<T> out(offset + batchSize * c * h * w, T(-1));
    std::cin.read(reinterpret_cast<char*>(&in[offset]), (in.size() - offset) * sizeof(T));
    runOnHost(params, batchSize, shape, &in[offset], &out[offset]);
    std::cout << c << ' ' << h << ' ' << w << '\n';
    std::cout.write(reinterpret_cast<char*>(&out[offset]), (out.size() - offset) * sizeof(T));
}

static void roundTripParams() {
    const std::vector<char> input(std::istreambuf_iterator<char>(std::cin), {});
    ReorgParams params{};
    exitOnError(deserialize(input.data(), input.size(), params));
    char output[sizeof(SerializedParams)];
    serialize(params, output);
    std::cout.write(output, sizeof output);
}

// A rounding error is largest near the largest multiple of the divisor.
static void checkDivisor() {
    const uint32_t maxValue = kMaxElements;
    for (uint32_t step = 1; step < 100000; ++step) {
        for (const uint32_t divisor : {step, maxValue / step, maxValue / step + 1}) {
            if (divisor > maxValue) continue;
            for (const uint32_t n : {0u, divisor - 1, divisor, maxValue / divisor * divisor - 1,
                                     maxValue / divisor * divisor, maxValue}) {
                const auto [quotient, remainder] = Divisor(divisor).divide(n);
                if (quotient != n / divisor || remainder != n % divisor)
                    exitOnError("Divisor::divide differs from / and %");
            }
        }
    }
}

int main(int, char** argv) {
    const std::string command = argv[1];
    const auto getInteger = [&](int i) { return std::atoi(argv[i + 2]); };
    if (command == "roundtrip") {
        roundTripParams();
    } else if (command == "divide") {
        checkDivisor();
    } else {
        const ReorgParams params{Mode(getInteger(0)), getInteger(1), getInteger(2)};
        const Shape shape{getInteger(4), getInteger(5), getInteger(6)};
        (getInteger(7) == 4 ? runReorg<uint32_t> : runReorg<uint16_t>)(params, getInteger(3), shape,
                                                                       getInteger(8));
    }
}
