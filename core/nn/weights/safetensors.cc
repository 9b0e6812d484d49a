#include "core/nn/weights/safetensors.h"

#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>
#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

namespace epipole::nn {
namespace {

using nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 16 << 20;
// The version of the tensor names and shapes in the files that Epipole writes.
constexpr std::string_view kFormatVersion = "1";

const std::map<std::string, at::ScalarType> kScalarTypes = {
    {"F32", at::kFloat}, {"F16", at::kHalf}, {"BF16", at::kBFloat16}, {"U8", at::kByte}};

class SafetensorsFile final : public TensorFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& file) : TensorFile(file.string()) {
    std::ifstream stream(file, std::ios::binary);
    if (!stream) ThrowFileError("cannot be opened");
    uint64_t header_bytes = 0;
    stream.read(reinterpret_cast<char*>(&header_bytes), sizeof header_bytes);
    if (!stream || header_bytes > kMaxHeaderBytes) ThrowFileError("is not a file of weights");
    std::string header(header_bytes, '\0');
    stream.read(header.data(), static_cast<std::streamsize>(header_bytes));
    data_start_ = sizeof header_bytes + header_bytes;
    std::string version;
    try {
      const json index = json::parse(header);
      version = index.value("/__metadata__/epipole_format"_json_pointer, kFormatVersion);
      note_ = index.value("/__metadata__/epipole_note"_json_pointer, "");
      for (const auto& [name, entry] : index.items()) {
        if (name == "__metadata__") continue;
        entries_[name] = {entry.at("dtype"), entry.at("shape"), entry.at("data_offsets")};
      }
    } catch (const json::exception&) {
      ThrowFileError("is not a safetensors file, or is corrupt");
    }
    if (version != kFormatVersion)
      ThrowFileError("has format " + version + "; upgrade Epipole to read it");
  }

  const std::string& note() const { return note_; }

  std::optional<Shape> FindShape(const std::string& name) const override {
    const auto entry = entries_.find(name);
    return entry == entries_.end() ? std::nullopt : std::optional(entry->second.shape);
  }

 private:
  struct Entry {
    std::string type;
    Shape shape;
    std::array<uint64_t, 2> offsets;
  };

  at::Tensor Load(const std::string& name, const Shape& shape) const override {
    const Entry& entry = entries_.at(name);
    if (!kScalarTypes.contains(entry.type))
      ThrowFileError("tensor " + name + " has the type " + entry.type);
    at::Tensor tensor = at::empty(shape, kScalarTypes.at(entry.type));
    if (entry.offsets[1] - entry.offsets[0] != tensor.nbytes()) {
      ThrowFileError("tensor " + name + " has the wrong number of bytes");
    }
    std::ifstream stream(path(), std::ios::binary);
    stream.seekg(static_cast<std::streamoff>(data_start_ + entry.offsets[0]));
    stream.read(static_cast<char*>(tensor.data_ptr()),
                static_cast<std::streamsize>(tensor.nbytes()));
    if (!stream) ThrowFileError("tensor " + name + " is truncated");
    return tensor;
  }

  uint64_t data_start_ = 0;
  std::string note_;
  std::map<std::string, Entry> entries_;
};

std::string SerialiseHeader(const std::map<std::string, Shape>& tensors, const std::string& note) {
  json index = {{"__metadata__", {{"epipole_format", kFormatVersion}}}};
  if (!note.empty()) index["__metadata__"]["epipole_note"] = note;
  uint64_t offset = 0;
  for (const auto& [name, shape] : tensors) {
    const uint64_t end = offset + sizeof(float) * c10::multiply_integers(shape);
    index[name] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string header = index.dump();
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header;
}

bool SyncToDisk(const std::string& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool synced = fsync(descriptor) == 0;
  return close(descriptor) == 0 && synced;
}

}  // namespace

std::string ReadSafetensorsNote(const std::filesystem::path& file) {
  return SafetensorsFile(file).note();
}

std::shared_ptr<const TensorStore> OpenSafetensors(const std::filesystem::path& file) {
  return std::make_shared<SafetensorsFile>(file);
}

void WriteSafetensors(const TensorStore& store, const std::map<std::string, Shape>& tensors,
                      const std::filesystem::path& file, const std::string& note) {
  const std::string temporary_path = file.string() + ".part";
  try {
    std::ofstream stream(temporary_path, std::ios::binary);
    stream << SerialiseHeader(tensors, note);
    for (const auto& [name, shape] : tensors) {
      const at::Tensor tensor = store.Read(name, shape);
      stream.write(static_cast<const char*>(tensor.const_data_ptr()),
                   static_cast<std::streamsize>(tensor.nbytes()));
    }
    stream.close();
    if (!stream || !SyncToDisk(temporary_path))
      throw std::runtime_error("cannot write " + file.string());
    std::filesystem::rename(temporary_path, file);
  } catch (...) {
    std::filesystem::remove(temporary_path);
    throw;
  }
}

}  // namespace epipole::nn
