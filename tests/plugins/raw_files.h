// Binary input and output for the C++ test programs.

#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

// The vector has the file's exact size, so that AddressSanitizer detects any overrun. It is empty
// if the file does not exist.
template <class T>
std::vector<T> read_array(const std::string& path) {
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    std::vector<T> values(file ? file.tellg() / sizeof(T) : 0);
    file.seekg(0).read(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
}

inline void write_floats(const std::vector<float>& values) {
    std::fwrite(values.data(), sizeof(float), values.size(), stdout);
}
