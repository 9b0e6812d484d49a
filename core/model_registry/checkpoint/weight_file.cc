#include "core/model_registry/checkpoint/weight_file.h"

#include <ATen/ops/from_blob.h>
#include <zip.h>

#include <fstream>

#include "core/model_registry/checkpoint/tensor_index.h"
#include "core/nn/weights/safetensors.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

const std::map<std::string, at::ScalarType> kStorageTypes = {{"FloatStorage", at::kFloat},
                                                             {"HalfStorage", at::kHalf},
                                                             {"BFloat16Storage", at::kBFloat16},
                                                             {"DoubleStorage", at::kDouble},
                                                             {"LongStorage", at::kLong}};

// Returns the checkpoint entry `name`. Throws if it is missing or larger than `max_bytes`.
using EntryReader = std::function<std::string(const std::string& name, size_t max_bytes)>;

void CheckEntrySize(const std::string& name, size_t bytes, size_t max_bytes) {
  if (bytes > max_bytes) throw std::invalid_argument("entry " + name + " is too large");
}

// Opened per entry, since a handle is not thread-safe. LibTorch's reader would skip checksums.
std::shared_ptr<zip_t> OpenZip(const fs::path& file) {
  zip_t* zip = zip_open(file.c_str(), ZIP_RDONLY, nullptr);
  if (zip == nullptr) throw std::invalid_argument("is a corrupt or incomplete ZIP file");
  return {zip, zip_discard};
}

std::string ReadZipEntry(const fs::path& file, const std::string& name, size_t max_bytes) {
  const auto zip = OpenZip(file);
  zip_stat_t entry;
  if (zip_stat(zip.get(), name.c_str(), 0, &entry) != 0) {
    throw std::invalid_argument("entry " + name + " is missing");
  }
  // Limits the compression ratio to 32, which admits a recompressed checkpoint but no ZIP bomb.
  CheckEntrySize(name, entry.size, std::min<size_t>(max_bytes, 32 * fs::file_size(file)));
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry_file(
      zip_fopen_index(zip.get(), entry.index, 0), zip_fclose);
  std::string bytes(entry.size, '\0');
  char extra_byte = 0;  // The checksum is compared on reaching the end.
  if (!entry_file || zip_fread(entry_file.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
      zip_fread(entry_file.get(), &extra_byte, 1) != 0) {
    throw std::invalid_argument("entry " + name + " is corrupt; download it again");
  }
  return bytes;
}

EntryReader MakeZipReader(const fs::path& file) {
  const auto zip = OpenZip(file);
  const int64_t index = zip_name_locate(zip.get(), "data.pkl", ZIP_FL_NODIR);
  if (index < 0)
    throw std::invalid_argument("is a ZIP file without data.pkl; expected a checkpoint");
  return [file, directory = fs::path(zip_get_name(zip.get(), index, 0)).parent_path()](
             const std::string& name, size_t max_bytes) {
    return ReadZipEntry(file, directory / name, max_bytes);
  };
}

EntryReader MakeDirectoryReader(fs::path directory) {
  if (!fs::exists(directory / "data.pkl")) {
    for (const auto& child : fs::directory_iterator(directory)) {
      if (fs::exists(child.path() / "data.pkl")) directory = child;
    }
  }
  return [directory](const std::string& name, size_t max_bytes) {
    if (!fs::is_regular_file(directory / name)) {
      throw std::invalid_argument("is read as an unzipped checkpoint, but " + name +
                                  " is missing; give the .pth.tar file as it was downloaded");
    }
    const size_t size = fs::file_size(directory / name);
    CheckEntrySize(name, size, max_bytes);
    std::string bytes(size, '\0');
    std::ifstream stream(directory / name, std::ios::binary);
    if (!stream.read(bytes.data(), std::ssize(bytes))) {
      throw std::invalid_argument("entry " + name + " cannot be read");
    }
    return bytes;
  };
}

class Checkpoint final : public nn::TensorFile {
 public:
  explicit Checkpoint(const fs::path& path) : TensorFile(path.string()) {
    RunWithFileContext([&] {
      read_entry_ = fs::is_directory(path) ? MakeDirectoryReader(path) : MakeZipReader(path);
      layouts_ = checkpoint::IndexTensors(read_entry_("data.pkl", checkpoint::kMaxPickleBytes));
    });
  }

  std::optional<nn::Shape> FindShape(const std::string& name) const override {
    const auto layout = layouts_.find(name);
    return layout == layouts_.end() ? std::nullopt : std::optional(layout->second.shape);
  }

 private:
  void RunWithFileContext(const std::function<void()>& read) const {
    try {
      read();
    } catch (const std::exception& error) {
      ThrowFileError(error.what());
    }
  }

  at::Tensor Load(const std::string& name, const nn::Shape& shape) const override {
    const checkpoint::TensorLayout& layout = layouts_.at(name);
    const auto type = kStorageTypes.find(layout.storage_type);
    if (type == kStorageTypes.end())
      ThrowFileError("tensor " + name + " is in a " + layout.storage_type);
    const size_t size = layout.storage_size * c10::elementSize(type->second);
    std::string bytes;
    RunWithFileContext([&] { bytes = read_entry_("data/" + layout.storage_key, size); });
    if (bytes.size() != size) ThrowFileError("tensor " + name + " is truncated");
    return at::from_blob(bytes.data(), {layout.storage_size}, type->second)
        .as_strided(shape, layout.strides, layout.offset)
        .clone(at::MemoryFormat::Contiguous);
  }

  EntryReader read_entry_;
  std::map<std::string, checkpoint::TensorLayout> layouts_;
};

}  // namespace

std::shared_ptr<const nn::TensorStore> OpenWeightFile(const fs::path& path) {
  if (path.filename() == "data.pkl") return OpenWeightFile(fs::absolute(path).parent_path());
  std::string magic(4, '\0');
  if (fs::is_regular_file(path)) std::ifstream(path, std::ios::binary).read(magic.data(), 4);
  if (fs::is_directory(path) || magic == "PK\3\4") return std::make_shared<Checkpoint>(path);
  if (magic == "\x80\x02\x8a\x0a") {
    throw std::invalid_argument(path.string() +
                                ": is in the format of PyTorch before 1.6; save it again");
  }
  return nn::OpenSafetensors(path);
}

}  // namespace epipole
