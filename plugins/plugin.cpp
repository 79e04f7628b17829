// The plugin and its creator. Nothing here throws: an error is logged, and then returned.
#include "plugin.h"

#include <cstdio>
#include <new>
#include <string_view>

#include "launch.h"

namespace darknet2trt {
namespace {

using namespace nvinfer1;

// A dimension that TensorRT may not know until the engine runs.
struct Dimension {
    IExprBuilder& builder;
    const IDimensionExpr* expression;

    Dimension apply(DimensionOperation operation, Dimension other) const noexcept {
        return {builder, builder.operation(operation, *expression, *other.expression)};
    }
    Dimension operator+(Dimension other) const { return apply(DimensionOperation::kSUM, other); }
    Dimension operator*(Dimension other) const { return apply(DimensionOperation::kPROD, other); }
    Dimension operator/(Dimension other) const {
        return apply(DimensionOperation::kFLOOR_DIV, other);
    }
};

constexpr ErrorMessage kNotNchwError = "the input must be one tensor of shape [N,C,H,W]";

// The version and the namespace, which the plugin and its creator must agree on.
template <class Interface>
class PluginIdentity : public Interface {
public:
    static constexpr const char* kName = "DarknetReorg";

    const char* getPluginVersion() const noexcept override { return "1"; }
    const char* getPluginNamespace() const noexcept override { return pluginNamespace; }
    void setPluginNamespace(const char* name) noexcept override {
        if (name != pluginNamespace)
            std::snprintf(pluginNamespace, sizeof pluginNamespace, "%s", name ? name : "");
    }

private:
    char pluginNamespace[1024] = "";  // TensorRT's limit
};

class Plugin final : public PluginIdentity<IPluginV2DynamicExt> {
public:
    // Logs the error and returns nullptr if `error` is set or the allocation fails.
    static Plugin* create(ErrorMessage error, ReorgParams params,
                          const char* pluginNamespace) noexcept {
        Plugin* plugin = error ? nullptr : new (std::nothrow) Plugin(params);
        if (plugin) {
            plugin->setPluginNamespace(pluginNamespace);
        } else {
            logError(error ? error : "out of memory");
        }
        return plugin;
    }

    const char* getPluginType() const noexcept override { return kName; }
    int32_t getNbOutputs() const noexcept override { return 1; }
    int32_t initialize() noexcept override { return 0; }
    void terminate() noexcept override {}
    void destroy() noexcept override { delete this; }
    Plugin* clone() const noexcept override {
        return create(nullptr, params, getPluginNamespace());
    }
    size_t getSerializationSize() const noexcept override { return sizeof(SerializedParams); }
    void serialize(void* buffer) const noexcept override { darknet2trt::serialize(params, buffer); }

    DataType getOutputDataType(int32_t, const DataType* types, int32_t) const noexcept override {
        return types[0];
    }

    DimsExprs getOutputDimensions(int32_t, const DimsExprs* inputs, int32_t inputCount,
                                  IExprBuilder& builder) noexcept override {
        if (inputCount != 1 || inputs[0].nbDims != 4) {
            logError(kNotNchwError);
            return {};
        }
        const auto input = [&](int axis) { return Dimension{builder, inputs[0].d[axis]}; };
        const auto constant = [&](int32_t n) { return Dimension{builder, builder.constant(n)}; };
        const auto [c, h, w] = computeOutputShape(params, input(1), input(2), input(3), constant);
        return {4, {inputs[0].d[0], c.expression, h.expression, w.expression}};
    }

    bool supportsFormatCombination(int32_t position, const PluginTensorDesc* tensors,
                                   int32_t inputCount, int32_t) noexcept override {
        // No other method can fail a build, so a bad shape is rejected here if it is known.
        const Dims& dims = tensors[0].dims;
        if (inputCount != 1 || dims.nbDims != 4) return false;
        if (dims.d[1] > 0 && dims.d[2] > 0 && dims.d[3] > 0) {
            if (ErrorMessage error = validateShape(params, {dims.d[1], dims.d[2], dims.d[3]})) {
                logError(error);
                return false;
            }
        }
        const PluginTensorDesc& tensor = tensors[position];
        return tensor.format == TensorFormat::kLINEAR && tensor.type == tensors[0].type &&
               (tensor.type == DataType::kFLOAT || tensor.type == DataType::kHALF);
    }

    void configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                         int32_t) noexcept override {}

    size_t getWorkspaceSize(const PluginTensorDesc*, int32_t, const PluginTensorDesc*,
                            int32_t) const noexcept override {
        return 0;
    }

    int32_t enqueue(const PluginTensorDesc* input, const PluginTensorDesc*, const void* const* in,
                    void* const* out, void*, cudaStream_t stream) noexcept override {
        ErrorMessage error = nullptr;
        if (input->dims.nbDims != 4) {
            error = formatError("%s, got %d dimensions", kNotNchwError, input->dims.nbDims);
        } else if (input->type == DataType::kFLOAT) {
            error = launchAs<uint32_t>(input->dims, in[0], out[0], stream);
        } else if (input->type == DataType::kHALF) {
            error = launchAs<uint16_t>(input->dims, in[0], out[0], stream);
        } else {
            error = formatError("the input must be FP32 or FP16, got type %d", int(input->type));
        }
        if (error) logError(error);
        return error ? 1 : 0;
    }

private:
    explicit Plugin(ReorgParams params) noexcept : params(params) {}

    template <class T>
    ErrorMessage launchAs(const Dims& dims, const void* in, void* out,
                          cudaStream_t stream) const noexcept {
        return launchReorg(params, dims.d[0], {dims.d[1], dims.d[2], dims.d[3]},
                           static_cast<const T*>(in), static_cast<T*>(out), stream);
    }

    ReorgParams params;
};

ErrorMessage readFields(const PluginFieldCollection* collection, ReorgParams& params) noexcept {
    for (int32_t i = 0; collection && i < collection->nbFields; ++i) {
        const PluginField& field = collection->fields[i];
        const char* const fieldName = field.name ? field.name : "";
        if (field.type != PluginFieldType::kINT32) {
            return formatError("field %s must be int32, got type %d", fieldName, int(field.type));
        }
        if (field.length != 1) {
            return formatError("field %s must have length 1, got %d", fieldName, field.length);
        }
        if (!field.data) return formatError("field %s must have data, got null", fieldName);
        const int32_t value = *static_cast<const int32_t*>(field.data);
        const std::string_view name = fieldName;
        if (name == "mode") {
            params.mode = Mode(value);
        } else if (name == "stride") {
            params.stride = value;
        } else if (name == "extra") {
            params.extra = value;
        } else {
            return formatError("a field must be mode, stride or extra, got %s", fieldName);
        }
    }
    return validateParams(params);
}

class Creator final : public PluginIdentity<IPluginCreator> {
public:
    const char* getPluginName() const noexcept override { return kName; }
    const PluginFieldCollection* getFieldNames() noexcept override { return &collection; }

    IPluginV2* createPlugin(const char*,
                            const PluginFieldCollection* collection) noexcept override {
        ReorgParams params{Mode::kDefault, 1, 0};  // Darknet's defaults
        const ErrorMessage error = readFields(collection, params);
        return Plugin::create(error, params, getPluginNamespace());
    }

    IPluginV2* deserializePlugin(const char*, const void* buffer, size_t size) noexcept override {
        ReorgParams params{};
        const ErrorMessage error = deserialize(buffer, size, params);
        return Plugin::create(error, params, getPluginNamespace());
    }

private:
    const PluginField fields[3] = {{"mode", nullptr, PluginFieldType::kINT32, 1},
                                   {"stride", nullptr, PluginFieldType::kINT32, 1},
                                   {"extra", nullptr, PluginFieldType::kINT32, 1}};
    const PluginFieldCollection collection{3, fields};
};

}  // namespace

IPluginCreator& getCreator() noexcept {
    // Never destroyed, since TensorRT may use it while the process exits.
    alignas(Creator) static char storage[sizeof(Creator)];
    static Creator* const instance = new (storage) Creator;
    return *instance;
}

}  // namespace darknet2trt
