#include "core/datasets/scene_writer.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "core/base/files.h"
#include "core/calibration/formats/rig_file.h"
#include "core/media/image/codec.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kJpegQuality = 88;

Json TargetsToJson(std::span<const TargetSpec> targets) {
  Json list;
  for (const TargetSpec& target : targets) {
    Json entry = {{"id", target.init.id}, {"first_frame", target.first_frame}};
    for (const auto& [camera, box] : target.init.boxes) {
      entry["boxes"][camera] = {box.top_left.x(), box.top_left.y(), box.size.x(), box.size.y()};
    }
    list.push_back(entry);
  }
  return {{"targets", list}};
}

std::string FormatBoxRows(const Labels& labels, const Rig& rig) {
  std::string rows = "frame,target,camera,x,y,w,h,visible\n";
  for (const LabelledTarget& target : labels.targets) {
    for (size_t view = 0; view < target.boxes.size(); ++view) {
      for (const auto& [frame, label] : target.boxes[view]) {
        const auto& [top_left, size] = label.box;
        absl::StrAppendFormat(&rows, "%d,%s,%s,%.3f,%.3f,%.3f,%.3f,%d\n", frame, target.id,
                              rig.cameras[view].id, top_left.x(), top_left.y(), size.x(), size.y(),
                              label.visible);
      }
    }
  }
  return rows;
}

std::string FormatPositionRows(const Labels& labels) {
  std::string rows = "frame,target,x,y,z\n";
  for (const LabelledTarget& target : labels.targets) {
    for (const auto& [frame, position] : target.positions) {
      absl::StrAppendFormat(&rows, "%d,%s,%.5f,%.5f,%.5f\n", frame, target.id, position.x(),
                            position.y(), position.z());
    }
  }
  return rows;
}

}  // namespace

absl::StatusOr<std::unique_ptr<SceneWriter>> SceneWriter::Create(const fs::path& directory,
                                                                 const Rig& rig,
                                                                 bool write_images) {
  std::unique_ptr<SceneWriter> writer(new SceneWriter);
  writer->directory_ = directory;
  // An existing directory may be a mount point or a working directory, so it cannot be replaced.
  writer->staging_path_ = (fs::exists(directory) ? directory : directory.parent_path()) /
                          absl::StrCat(".", directory.filename().string(), ".", getpid());
  writer->rig_ = rig;
  for (const Camera& camera : rig.cameras) {
    std::error_code error;
    fs::create_directories(write_images ? writer->staging_path_ / camera.id : writer->staging_path_,
                           error);
    if (error) return InvalidArgument(directory.string(), " cannot be created: ", error.message());
    if (!write_images)
      writer->videos_.emplace_back(writer->staging_path_ / (camera.id + ".mp4"), rig.fps);
  }
  return writer;
}

SceneWriter::~SceneWriter() {
  std::error_code ignored;
  fs::remove_all(staging_path_, ignored);
}

absl::Status SceneWriter::AddFrames(std::span<const cv::Mat> frames) {
  const std::string name = absl::StrFormat("%06d.jpg", frame_count_++);
  for (size_t view = 0; view < frames.size(); ++view) {
    RETURN_IF_ERROR(videos_.empty() ? WriteFile(staging_path_ / rig_.cameras[view].id / name,
                                                EncodeJpeg(frames[view], kJpegQuality))
                                    : videos_[view].Write(frames[view]));
  }
  return absl::OkStatus();
}

absl::Status SceneWriter::Finish(const Labels& labels, std::span<const TargetSpec> targets) {
  for (VideoWriter& video : videos_) RETURN_IF_ERROR(video.Close());
  std::map<std::string, std::string> files = {{"cameras.json", FormatRigFile(rig_)},
                                              {"labels.csv", FormatBoxRows(labels, rig_)},
                                              {"labels3d.csv", FormatPositionRows(labels)}};
  if (!targets.empty()) files["init.json"] = TargetsToJson(targets).dump(1) + '\n';
  if (const auto& area = labels.mot_area) {
    const auto& [low, high] = *area;
    files["people.json"] = Json{{"area", {low.x(), low.y(), high.x(), high.y()}}}.dump() + '\n';
  }
  for (const auto& [name, bytes] : files) RETURN_IF_ERROR(WriteFile(staging_path_ / name, bytes));
  std::error_code error;
  if (staging_path_.parent_path() == directory_) {
    for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(staging_path_), {})) {
      if (!error) fs::rename(entry, directory_ / entry.filename(), error);
    }
  } else {
    fs::rename(staging_path_, directory_, error);
  }
  return error ? InvalidArgument(directory_.string(), " cannot be created: ", error.message())
               : absl::OkStatus();
}

}  // namespace epipole
