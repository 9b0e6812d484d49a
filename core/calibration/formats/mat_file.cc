// matio and HDF5 allocate and recurse as far as a file tells them to, and compression hides the
// true size. They therefore run in a child process with resource limits.
#include "core/calibration/formats/mat_file.h"

#include <fcntl.h>
#include <matio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "core/parsing/json_object.h"

namespace epipole::calibration {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr rlim_t kMaxMemoryMib = 256;
constexpr rlim_t kMaxCpuSeconds = 20;
constexpr size_t kMaxArrayElements = 256;
constexpr size_t kMaxResultBytes = 2 << 20;

// Set by matio's log callback, which has no context argument. Used only in the child process.
bool has_matio_error = false;

template <typename Element>
double LoadElement(const matvar_t& array, size_t index) {
  return static_cast<double>(static_cast<const Element*>(array.data)[index]);
}

double GetElement(const matvar_t& array, size_t index) {
  switch (array.data_type) {
    case MAT_T_DOUBLE:
      return LoadElement<double>(array, index);
    case MAT_T_SINGLE:
      return LoadElement<float>(array, index);
    case MAT_T_INT8:
      return LoadElement<int8_t>(array, index);
    case MAT_T_UINT8:
    case MAT_T_UTF8:
      return LoadElement<uint8_t>(array, index);
    case MAT_T_INT16:
      return LoadElement<int16_t>(array, index);
    case MAT_T_UINT16:
    case MAT_T_UTF16:
      return LoadElement<uint16_t>(array, index);
    case MAT_T_INT32:
      return LoadElement<int32_t>(array, index);
    case MAT_T_UINT32:
      return LoadElement<uint32_t>(array, index);
    case MAT_T_INT64:
      return LoadElement<int64_t>(array, index);
    case MAT_T_UINT64:
      return LoadElement<uint64_t>(array, index);
    default:
      return NAN;
  }
}

class MatConverter {
 public:
  explicit MatConverter(mat_t* file) : file_(file) {}

  // Returns null if the file is corrupt.
  json ConvertVariables() {
    json variables = json::object();
    while (matvar_t* variable = Mat_VarReadNextInfo(file_)) {
      json value = ConvertArray(variable, 0);
      if (variable->name != nullptr) variables[variable->name] = std::move(value);
      Mat_VarFree(variable);
    }
    // matio also logs errors for the objects of a valid file.
    if (has_object_) variables[kMatObjectMarker] = true;
    return has_matio_error && !has_object_ ? json() : variables;
  }

 private:
  json ConvertArray(matvar_t* array, int depth) {
    if (array == nullptr || depth > kMaxDocumentDepth) return {};
    has_object_ |= array->class_type == MAT_C_OPAQUE || array->class_type == MAT_C_OBJECT ||
                   (array->class_type == MAT_C_EMPTY && Mat_GetVersion(file_) == MAT_FT_MAT73);
    if (array->rank != 2 || array->dims == nullptr) return {};
    const size_t row_count = array->dims[0], column_count = array->dims[1];
    const size_t count = row_count * column_count;
    if (count == 0 || std::max({row_count, column_count, count}) > kMaxArrayElements) return {};

    json items = json::array();
    if (array->class_type == MAT_C_CELL) {
      for (size_t i = 0; i < count; ++i)
        items.push_back(ConvertArray(Mat_VarGetCell(array, static_cast<int>(i)), depth + 1));
      return items;
    }
    if (array->class_type == MAT_C_STRUCT) {
      for (size_t i = 0; i < count; ++i) items.push_back(ConvertStruct(array, i, depth));
      return count == 1 ? std::move(items[0]) : std::move(items);
    }
    const bool is_numeric = array->class_type >= MAT_C_DOUBLE && array->class_type <= MAT_C_UINT64;
    if ((!is_numeric && array->class_type != MAT_C_CHAR) || array->isComplex != 0) return {};
    if (Mat_VarReadDataAll(file_, array) != 0 || array->data == nullptr ||
        array->nbytes < count * Mat_SizeOf(array->data_type)) {
      has_matio_error = true;
      return {};
    }
    if (!is_numeric) return ConvertText(*array, count);
    for (size_t row = 0; row < row_count; ++row) {
      for (size_t column = 0; column < column_count; ++column)
        items[row].push_back(GetElement(*array, column * row_count + row));
    }
    return items;
  }

  json ConvertStruct(matvar_t* array, size_t index, int depth) {
    json fields = json::object();
    char* const* names = Mat_VarGetStructFieldnames(array);
    for (size_t i = 0; names != nullptr && i < Mat_VarGetNumberOfFields(array); ++i)
      fields[names[i]] = ConvertArray(Mat_VarGetStructFieldByIndex(array, i, index), depth + 1);
    return fields;
  }

  // Replaces characters outside ASCII with "_", unless the array is stored as UTF-8.
  static std::string ConvertText(const matvar_t& array, size_t count) {
    if (array.data_type == MAT_T_UTF8) return {static_cast<const char*>(array.data), array.nbytes};
    std::string text;
    for (size_t i = 0; i < count; ++i) {
      const double code = GetElement(array, i);
      text += code >= 0 && code < 128 ? static_cast<char>(code) : '_';
    }
    return text;
  }

  mat_t* file_;
  bool has_object_ = false;
};

void SetResourceLimit(int resource, rlim_t value) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_cur, value);
  setrlimit(resource, &limit);
}

// Writes the variables to `descriptor` as CBOR, or nothing on failure.
[[noreturn]] void RunMatReaderProcess(const fs::path& file, int descriptor) try {
  rlim_t mapped_page_count = 0;
  std::ifstream("/proc/self/statm") >> mapped_page_count;
  SetResourceLimit(RLIMIT_AS, mapped_page_count * getpagesize() + (kMaxMemoryMib << 20));
  SetResourceLimit(RLIMIT_CPU, kMaxCpuSeconds);
  SetResourceLimit(RLIMIT_CORE, 0);
  Mat_LogInitFunc("epipole", [](int level, const char* message) {
    // matio would retry for each remaining element.
    if (std::string_view(message).contains("allocate")) _exit(1);
    has_matio_error |= level == MATIO_LOG_LEVEL_ERROR || level == MATIO_LOG_LEVEL_CRITICAL;
  });
  if (mat_t* mat = Mat_Open(file.c_str(), MAT_ACC_RDONLY)) {
    const std::vector<uint8_t> bytes = json::to_cbor(MatConverter(mat).ConvertVariables());
    std::FILE* stream = fdopen(descriptor, "wb");
    std::fwrite(bytes.data(), 1, bytes.size(), stream);
    std::fclose(stream);
  }
  _exit(0);
} catch (const std::exception&) {
  _exit(1);
}

}  // namespace

absl::StatusOr<json> ReadMatFile(const fs::path& file) {
  int pipe_ends[2];
  if (pipe2(pipe_ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "pipe2");
  const pid_t child = fork();
  if (child == 0) {
    close(pipe_ends[0]);
    RunMatReaderProcess(file, pipe_ends[1]);
  }
  const absl::Status fork_status = absl::ErrnoToStatus(child < 0 ? errno : 0, "fork");
  close(pipe_ends[1]);
  std::string bytes(kMaxResultBytes, '\0');
  size_t size = 0;
  while (const ssize_t count =
             TEMP_FAILURE_RETRY(read(pipe_ends[0], &bytes[size], bytes.size() - size))) {
    if (count < 0) break;
    size += count;
  }
  close(pipe_ends[0]);
  RETURN_IF_ERROR(fork_status);
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  bytes.resize(size);
  json variables = json::from_cbor(bytes, /*strict=*/true, /*allow_exceptions=*/false);
  if (variables.is_object()) return variables;
  return InvalidArgument("it is not a valid MAT-file, or reading it takes over ", kMaxMemoryMib,
                         " MiB or ", kMaxCpuSeconds,
                         " s; save the camera parameters in a file of their own");
}

}  // namespace epipole::calibration
