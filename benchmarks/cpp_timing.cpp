// Times darknet::detect on a file that holds the boxes followed by the scores. Prints the median
// time in milliseconds and the number of detections.
//
// Arguments: FILE ROW_COUNT CLASS_COUNT SECONDS BETA

#include <chrono>
#include <fstream>
#include <iostream>

#include "darknet2trt.h"

int main(int, char** arguments) {
    const int row_count = std::stoi(arguments[2]), class_count = std::stoi(arguments[3]);
    std::vector<float> values(row_count * (4 + class_count));
    std::ifstream file(arguments[1], std::ios::binary);
    if (!file.read(reinterpret_cast<char*>(values.data()), values.size() * sizeof(float))) return 1;
    const darknet::Outputs outputs{values.data(), values.data() + row_count * 4, row_count,
                                   class_count};
    const darknet::Nms nms{0.45f, true, std::stof(arguments[5])};
    const auto placement = darknet::place({1280, 720}, {608, 608}, darknet::Fit::stretch);

    using Clock = std::chrono::steady_clock;
    const auto end = Clock::now() + std::chrono::duration<double>(std::stod(arguments[4]));
    std::vector<double> times;
    std::size_t detection_count = 0;
    do {
        const auto start = Clock::now();
        detection_count = darknet::detect(outputs, placement, 0.25f, nms).size();
        times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    } while (Clock::now() < end);
    std::sort(times.begin(), times.end());
    std::cout << times[times.size() / 2] << ' ' << detection_count << '\n';
}
