// Calls darknet2trt.h and darknet_parsing.h on the arrays in the working directory.
//
//     fit    WIDTH HEIGHT FIT IMAGE_WIDTH IMAGE_HEIGHT ORDER ROW_STRIDE CHANNELS PAD_VALUE
//     detect WIDTH HEIGHT FIT IMAGE_WIDTH IMAGE_HEIGHT NMS BETA CLASSES IS_AGNOSTIC
//     parse  WIDTH HEIGHT NMS BETA

#include <iostream>

#include "darknet_parsing.h"
#include "raw_files.h"

namespace {

using Arguments = std::vector<std::string>;

darknet::Size parse_size(const Arguments& args, int index) {
    return {std::stoi(args.at(index)), std::stoi(args.at(index + 1))};
}

darknet::Nms parse_nms(const Arguments& args, int index) {
    const bool uses_beta = args.at(index + 1) != "None";
    return {std::stof(args.at(index)), uses_beta, uses_beta ? std::stof(args[index + 1]) : 0};
}

darknet::Placement parse_placement(const Arguments& args) {
    return darknet::place(parse_size(args, 4), parse_size(args, 1), darknet::fit_named(args.at(3)));
}

void run_fit(const Arguments& args) {
    const auto pixels = read_array<unsigned char>("pixels");
    const darknet::Size size = parse_size(args, 4), network = parse_size(args, 1);
    const auto create_view = args.at(6) == "rgb"   ? darknet::Image::rgb
                             : args.at(6) == "bgr" ? darknet::Image::bgr
                                                   : darknet::Image::gray;
    const int channels = std::stoi(args.at(8));
    std::vector<float> input(channels * network.width * network.height);
    darknet::fit(create_view(pixels.data(), size.width, size.height, std::stoi(args.at(7))),
                 parse_placement(args), channels, std::stof(args.at(9)), input.data());
    write_floats(input);
}

void run_detect(const Arguments& args) {
    const auto boxes = read_array<float>("boxes"), scores = read_array<float>("scores");
    const auto objectness = read_array<float>("objectness");
    const auto thresholds = read_array<float>("thresholds");
    const darknet::Outputs outputs{boxes.data(), scores.data(), static_cast<int>(boxes.size() / 4),
                                   std::stoi(args.at(8)),
                                   objectness.empty() ? nullptr : objectness.data()};
    darknet::Nms nms = parse_nms(args, 6);
    nms.is_agnostic = args.at(9) == "True";
    for (const darknet::Detection& detection :
         thresholds.size() == 1
             ? darknet::detect(outputs, parse_placement(args), thresholds[0], nms)
             : darknet::detect(outputs, parse_placement(args), thresholds, nms))
        write_floats({detection.box.left, detection.box.top, detection.box.right,
                      detection.box.bottom, detection.confidence,
                      static_cast<float>(detection.class_id)});
}

void run_parse(const Arguments& args) {
    std::map<std::string, std::vector<float>> arrays;
    darknet::deepstream::Layers layers;
    for (const char* name : {"boxes", "scores", "objectness", "picture"}) {
        const std::vector<float>& values = arrays[name] = read_array<float>(name);
        if (!values.empty()) layers[name] = {values.data(), values.size()};
    }
    for (const darknet::deepstream::Object& detection : darknet::deepstream::parse_objects(
             layers, parse_size(args, 1), read_array<float>("thresholds"), parse_nms(args, 3)))
        write_floats({detection.left, detection.top, detection.width, detection.height,
                      detection.confidence, static_cast<float>(detection.class_id)});
}

}  // namespace

int main(int argc, char** argv) {
    const Arguments args(argv + 1, argv + argc);
    try {
        if (args.at(0) == "fit") run_fit(args);
        if (args.at(0) == "detect") run_detect(args);
        if (args.at(0) == "parse") run_parse(args);
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 2;
    }
}
