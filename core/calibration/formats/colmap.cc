// COLMAP's text and binary models. Each image is one camera of the rig. The files list every
// feature of every image, so they are streamed.
#include <Eigen/Geometry>
#include <algorithm>
#include <fstream>
#include <set>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/directory.h"
#include "core/calibration/formats/colmap_camera.h"
#include "core/calibration/formats/formats.h"

namespace epipole::calibration {
namespace {

namespace fs = std::filesystem;
using Tokens = std::vector<std::string_view>;

constexpr uintmax_t kMaxColmapTextGib = 8;
constexpr int kMaxColmapLines = 1'000'000;
constexpr size_t kMaxColmapLineBytes = 4096;  // The rest of a line is skipped.
constexpr size_t kMaxTokens = 22;             // Per camera or image line.
constexpr size_t kNameIndex = 9;

// The cameras and images of a model, as they are read.
struct ColmapReconstruction {
  // `fields` has WIDTH HEIGHT and PARAMS.
  absl::Status AddCamera(const std::string& id, const ColmapModel& model, const json& fields);
  // `pose` is QW QX QY QZ TX TY TZ.
  absl::Status AddImage(const std::string& name, const std::string& camera_id, const json& pose);

  std::map<std::string, ParsedCamera> cameras;
  std::vector<ParsedCamera> images;
  size_t camera_record_count = 0;
  double max_lens_error = 0;  // In pixels.
};

absl::Status ColmapReconstruction::AddCamera(const std::string& id, const ColmapModel& model,
                                             const json& fields) {
  RETURN_IF_ERROR(ValidateParsedCameraCount(++camera_record_count));
  const FieldReader reader(fields);
  ParsedCamera& camera = cameras[id] = {.name = id, .has_pose = false};
  RETURN_IF_ERROR(reader.ReadSize({"WIDTH HEIGHT"}, camera));
  ASSIGN_OR_RETURN(const auto parameters,
                   reader.GetNumbers({"PARAMS"}, {model.GetParameterCount()}));
  ASSIGN_OR_RETURN(const double lens_error, SetColmapIntrinsics(model, parameters, camera));
  max_lens_error = std::max(max_lens_error, lens_error);
  return absl::OkStatus();
}

absl::Status ColmapReconstruction::AddImage(const std::string& name, const std::string& camera_id,
                                            const json& pose) {
  RETURN_IF_ERROR(ValidateParsedCameraCount(images.size() + 1));
  const auto found = cameras.find(camera_id);
  if (found == cameras.end())
    return InvalidArgument("the cameras file has no camera ", camera_id.substr(0, 40));
  const json fields = {{"the pose", pose}};
  ASSIGN_OR_RETURN(const auto p, FieldReader(fields).GetNumbers({"the pose"}, {7}));
  const Eigen::Quaterniond quaternion(p[0], p[1], p[2], p[3]);
  if (std::abs(quaternion.norm() - 1) > 0.01)
    return InvalidArgument("QW QX QY QZ must be a unit quaternion");
  ParsedCamera& camera = images.emplace_back(found->second);
  camera.name = name;
  camera.has_pose = true;
  camera.calibration.rotation = quaternion.normalized().matrix();
  camera.calibration.translation = {p[4], p[5], p[6]};
  return absl::OkStatus();
}

// Removes a byte order mark, and converts no-break spaces.
std::string NormaliseColmapLine(std::string_view line) {
  return absl::StrReplaceAll(absl::StripPrefix(line, "\xef\xbb\xbf"), {{"\xc2\xa0", " "}});
}

// Returns the first kMaxTokens tokens, or none for a comment line.
Tokens TokeniseLine(std::string_view line) {
  Tokens tokens;
  for (const std::string_view token :
       absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty())) {
    if (tokens.size() == kMaxTokens || (tokens.empty() && token.starts_with('#'))) break;
    tokens.push_back(token);
  }
  return tokens;
}

bool IsNumber(std::string_view token) {
  double number = 0;
  return absl::SimpleAtod(token, &number);
}

bool IsCameraLine(const Tokens& tokens) {
  return tokens.size() >= 6 && IsNumber(tokens[0]) && absl::ascii_isalpha(tokens[1][0]) &&
         std::all_of(tokens.begin() + 2, tokens.end(), IsNumber);
}

// A POINTS2D line holds only numbers, in triples.
bool IsPointsLine(const Tokens& tokens) {
  return std::ranges::all_of(tokens, IsNumber) &&
         (tokens.size() % 3 == 0 || tokens.size() == kMaxTokens);
}

absl::Status ForEachLine(const fs::path& file,
                         absl::FunctionRef<absl::Status(const Tokens&)> visit) {
  std::error_code error;
  const uintmax_t size = fs::file_size(file, error);
  if (error) return InvalidArgument(error.message());
  if (size > kMaxColmapTextGib << 30)
    return InvalidArgument("it is larger than ", kMaxColmapTextGib, " GiB; use the binary model");
  std::ifstream stream(file, std::ios::binary);
  // Lines end with LF or CRLF, unless the start of the file has only CR.
  std::string line(kMaxColmapLineBytes, '\0');
  stream.read(line.data(), std::ssize(line));
  const char terminator = line.contains('\r') && !line.contains('\n') ? '\r' : '\n';
  stream.clear();
  stream.seekg(0);
  for (int number = 1; stream.peek() != EOF; ++number) {
    if (number > kMaxColmapLines) return InvalidArgument("it has over ", kMaxColmapLines, " lines");
    stream.getline(line.data(), std::ssize(line), terminator);
    if (stream.fail() && !stream.bad()) {
      stream.clear();
      stream.ignore(std::numeric_limits<std::streamsize>::max(), terminator);
    }
    const std::string text = NormaliseColmapLine(line.c_str());
    const Tokens tokens = TokeniseLine(text);
    if (!tokens.empty())
      RETURN_IF_ERROR(AnnotateStatus(absl::StrCat("line ", number), visit(tokens)));
  }
  return stream.eof() ? absl::OkStatus() : InvalidArgument("the file cannot be read");
}

std::string JoinTokens(const Tokens& tokens, size_t first, size_t end = kMaxTokens) {
  return absl::StrJoin(tokens.begin() + first, tokens.begin() + std::min(end, tokens.size()), " ");
}

absl::Status ReadTextCameras(const fs::path& file, ColmapReconstruction& reconstruction) {
  return ForEachLine(file, [&](const Tokens& tokens) {
    if (tokens.size() < 5) return InvalidArgument("it must be CAMERA_ID MODEL WIDTH HEIGHT PARAMS");
    ASSIGN_OR_RETURN(const ColmapModel* model, FindColmapModel(tokens[1]));
    return reconstruction.AddCamera(
        std::string(tokens[0]), *model,
        {{"WIDTH HEIGHT", JoinTokens(tokens, 2, 4)}, {"PARAMS", JoinTokens(tokens, 4)}});
  });
}

absl::Status ReadTextImages(const fs::path& file, ColmapReconstruction& reconstruction) {
  return ForEachLine(file, [&](const Tokens& tokens) {
    if (IsPointsLine(tokens)) return absl::OkStatus();
    if (tokens.size() <= kNameIndex)
      return InvalidArgument("it must be IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME");
    return reconstruction.AddImage(JoinTokens(tokens, kNameIndex), std::string(tokens[8]),
                                   JoinTokens(tokens, 1, 8));
  });
}

// Reads little-endian values. After the end of the file they are 0, and GetStatus fails.
class ColmapBinaryReader {
 public:
  explicit ColmapBinaryReader(const fs::path& file)
      : stream_(file, std::ios::binary | std::ios::ate), size_(stream_.tellg()) {
    stream_.seekg(0);
  }

  template <typename Value>
  Value ReadValue() {
    Value value{};
    stream_.read(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::vector<double> ReadDoubles(size_t count) {
    std::vector<double> values(count);
    for (double& value : values) value = ReadValue<double>();
    return values;
  }
  std::string ReadString() {
    char text[kMaxColmapLineBytes] = "";
    stream_.getline(text, sizeof text, '\0');
    return text;
  }
  void SkipRecords(uint64_t count, uint64_t record_bytes) {
    if (count > (size_ - stream_.tellg()) / record_bytes)
      return stream_.setstate(std::ios::failbit);
    stream_.seekg(static_cast<std::streamoff>(count * record_bytes), std::ios::cur);
  }
  absl::Status GetStatus() const {
    if (size_ < 0) return InvalidArgument("the file is missing, or cannot be read");
    return stream_ ? absl::OkStatus()
                   : InvalidArgument("it is truncated, or is not a binary COLMAP file");
  }

 private:
  std::ifstream stream_;
  std::streamoff size_;
};

absl::Status ReadBinaryCameras(const fs::path& file, ColmapReconstruction& reconstruction) {
  ColmapBinaryReader reader(file);
  for (auto count = reader.ReadValue<uint64_t>(); count > 0; --count) {
    const std::string id = absl::StrCat(reader.ReadValue<uint32_t>());
    ASSIGN_OR_RETURN(const ColmapModel* model,
                     AnnotateCamera(id, FindColmapModel(reader.ReadValue<int32_t>())));
    const std::array size = {reader.ReadValue<uint64_t>(), reader.ReadValue<uint64_t>()};
    const json fields = {{"WIDTH HEIGHT", size},
                         {"PARAMS", reader.ReadDoubles(model->GetParameterCount())}};
    RETURN_IF_ERROR(reader.GetStatus());
    RETURN_IF_ERROR(AnnotateCamera(id, reconstruction.AddCamera(id, *model, fields)));
  }
  return reader.GetStatus();
}

absl::Status ReadBinaryImages(const fs::path& file, ColmapReconstruction& reconstruction) {
  constexpr uint64_t kPointBytes = 24;  // X, Y and POINT3D_ID.
  ColmapBinaryReader reader(file);
  for (auto count = reader.ReadValue<uint64_t>(); count > 0; --count) {
    const std::string context = absl::StrCat("image ", reader.ReadValue<uint32_t>());
    const json pose = reader.ReadDoubles(7);
    const std::string camera_id = absl::StrCat(reader.ReadValue<uint32_t>());
    const std::string name = reader.ReadString();
    reader.SkipRecords(reader.ReadValue<uint64_t>(), kPointBytes);
    RETURN_IF_ERROR(reader.GetStatus());
    RETURN_IF_ERROR(AnnotateStatus(context, reconstruction.AddImage(name, camera_id, pose)));
  }
  return reader.GetStatus();
}

// Uses the directory names if they are unique, as in cam1/0001.jpg; otherwise the file names.
void AssignCameraNames(std::vector<ParsedCamera>& cameras) {
  std::set<fs::path> directories;
  for (const ParsedCamera& camera : cameras)
    directories.insert(fs::path(camera.name).parent_path());
  const bool by_directory = directories.size() == cameras.size() && !directories.contains("");
  for (ParsedCamera& camera : cameras) {
    fs::path image = camera.name;
    camera.name = by_directory              ? image.parent_path().filename()
                  : directories.size() == 1 ? image.stem()
                                            : image.replace_extension();
  }
  std::ranges::sort(cameras, NaturalLess, &ParsedCamera::name);
}

std::string FindFirstDataLine(std::string_view text) {
  for (const std::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    std::string normalised = NormaliseColmapLine(line.substr(0, kMaxColmapLineBytes));
    if (!TokeniseLine(normalised).empty()) return normalised;
  }
  return {};
}

bool HasFileName(const fs::path& file, std::string_view name) {
  return absl::EqualsIgnoreCase(file.filename().string(), name);
}

bool IsBinaryColmap(const fs::path& file) {
  return HasFileName(file, "cameras.bin") || HasFileName(file, "images.bin");
}

}  // namespace

bool IsColmap(const fs::path& file, std::string_view head) {
  const std::string line = FindFirstDataLine(head);
  const Tokens tokens = TokeniseLine(line);
  return IsBinaryColmap(file) || IsCameraLine(tokens) ||
         (tokens.size() > kNameIndex && !IsPointsLine(tokens) &&
          std::all_of(tokens.begin(), tokens.begin() + kNameIndex, IsNumber));
}

absl::StatusOr<ParsedCalibration> ReadColmap(const fs::path& file, std::string_view head) {
  const bool is_binary = IsBinaryColmap(file);
  const bool is_cameras = is_binary ? HasFileName(file, "cameras.bin")
                                    : IsCameraLine(TokeniseLine(FindFirstDataLine(head)));
  const fs::path directory = GetParentDirectory(file);
  const std::string extension = is_binary ? ".bin" : ".txt";
  const fs::path cameras =
      is_cameras ? file : ResolvePathIgnoringCase(directory, "cameras" + extension);
  const auto images = is_cameras ? FindFileIgnoringCase(directory, "images" + extension) : file;

  ColmapReconstruction reconstruction;
  RETURN_IF_ERROR(
      AnnotateStatus(cameras.string(),
                     (is_binary ? ReadBinaryCameras : ReadTextCameras)(cameras, reconstruction)));
  ParsedCalibration parsed{.format = "COLMAP", .files = {cameras}};
  if (!images) {
    for (const auto& [id, camera] : reconstruction.cameras) parsed.cameras.push_back(camera);
    return parsed;
  }
  RETURN_IF_ERROR(AnnotateStatus(
      images->string(), (is_binary ? ReadBinaryImages : ReadTextImages)(*images, reconstruction)));
  parsed.files.push_back(*images);
  parsed.cameras = std::move(reconstruction.images);
  AssignCameraNames(parsed.cameras);
  if (reconstruction.max_lens_error > 0) {
    parsed.messages.push_back(
        absl::StrFormat("its lenses are approximated by OpenCV's models, within %.2g pixels",
                        reconstruction.max_lens_error));
  }
  return parsed;
}

}  // namespace epipole::calibration
