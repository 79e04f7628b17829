// Tests the plugin methods that need no GPU and that TensorRT's Python bindings do not expose.
#undef NDEBUG
#include <cassert>
#include <initializer_list>

#include "plugin.h"

using namespace darknet2trt;
using namespace nvinfer1;

static PluginTensorDesc makeDesc(Dims dims, DataType type,
                                 TensorFormat format = TensorFormat::kLINEAR) {
    return {dims, type, format, 1};
}

int main() {
    const int32_t stride = 2;
    const PluginField field("stride", &stride, PluginFieldType::kINT32, 1);
    const PluginFieldCollection fields{1, &field};
    auto* plugin = static_cast<IPluginV2DynamicExt*>(getCreator().createPlugin("reorg", &fields));
    assert(plugin);

    const auto supports = [&](PluginTensorDesc input, PluginTensorDesc output) {
        const PluginTensorDesc descriptors[] = {input, output};
        return plugin->supportsFormatCombination(0, descriptors, 1, 1) &&
               plugin->supportsFormatCombination(1, descriptors, 1, 1);
    };
    const Dims4 in(-1, 64, 26, 26), out(-1, 256, 13, 13), oddHeight(1, 64, 25, 26);
    const DataType fp32 = DataType::kFLOAT, fp16 = DataType::kHALF, int8 = DataType::kINT8;
    for (const DataType type : {fp32, fp16}) {
        assert(supports(makeDesc(in, type), makeDesc(out, type)));
        assert(plugin->getOutputDataType(0, &type, 1) == type);
    }
    assert(supports(makeDesc(Dims4(-1, 64, -1, -1), fp32), makeDesc(out, fp32)));
    assert(!supports(makeDesc(in, fp32), makeDesc(out, fp16)));
    assert(!supports(makeDesc(in, int8), makeDesc(out, int8)));
    assert(!supports(makeDesc(in, fp16, TensorFormat::kHWC8), makeDesc(out, fp16)));
    assert(!supports(makeDesc(in, fp16), makeDesc(out, fp16, TensorFormat::kHWC8)));

    void* const nullPointers[] = {nullptr};
    for (const PluginTensorDesc& invalid :
         {makeDesc(oddHeight, fp32), makeDesc(Dims3(64, 26, 26), fp32),
          makeDesc(Dims4(1, 4, 2, 2), int8)}) {
        assert(!supports(invalid, invalid));
        assert(plugin->enqueue(&invalid, &invalid, nullPointers, nullPointers, nullptr, nullptr) !=
               0);
    }
    plugin->destroy();
}
