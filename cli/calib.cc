#include <CLI/CLI.hpp>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "cli/common/console.h"
#include "cli/common/output_guard.h"
#include "cli/common/scene_flags.h"
#include "core/base/directory.h"
#include "core/base/files.h"
#include "core/calibration/checks/calibration_check.h"
#include "core/calibration/formats/import.h"
#include "core/calibration/formats/rig_file.h"
#include "core/datasets/readers.h"
#include "core/datasets/scene.h"
#include "core/datasets/targets_file.h"
#include "core/media/sources/detections_file.h"
#include "core/media/sources/frame_source.h"
#include "core/media/video/source_url.h"
#include "core/parsing/csv_reader.h"
#include "core/visualisation/calibration_plot.h"

namespace epipole::cli {
namespace {

namespace fs = std::filesystem;

constexpr char kDefaultPlotPath[] = "calib-check.png";

struct CalibFlags {
  std::vector<std::string> inputs;
  CalibrationFlags calibration;
  std::vector<std::string> cameras;
  std::optional<fs::path> output;

  void AddToCommand(CLI::App& command);
  // If the input is only a calibration, the scene has no sources.
  absl::StatusOr<Scene> LoadScene() const;
  // Fails if `path` is an input.
  absl::StatusOr<OutputLock> LockOutput(const Scene& scene, const fs::path& path) const;
};

bool IsVideoOrImageDirectory(const fs::path& path) {
  return IsVideoFile(path) || !ListImages(path).empty();
}

bool ContainsImagesOrVideos(const fs::path& directory) {
  return std::ranges::any_of(ListEntries(directory), IsVideoOrImageDirectory);
}

absl::StatusOr<Scene> LoadBenchmarkScene(const fs::path& directory) {
  ASSIGN_OR_RETURN(auto scenes, FindLabelledScenes(directory, Split::kAll));
  if (scenes.size() != 1 || !scenes[0].scene.calibration) {
    return InvalidArgument(directory.string(), ": name one sequence that has a calibration");
  }
  Scene& scene = scenes[0].scene;
  if (ListImages(scene.sources.front()).empty()) scene.sources.clear();
  return std::move(scene);
}

void CalibFlags::AddToCommand(CLI::App& command) {
  command
      .add_option("path", inputs,
                  "A calibration in any format or a scene; or, with --calibration, CAMERA=PATH for "
                  "each recording")
      ->type_name("PATH")
      ->required();
  calibration.AddToCommand(command, /*overrides_need_path=*/false);
  command.add_option("--cameras", cameras, "Select these cameras, and optionally rename them")
      ->type_name("[NEW=]NAME,...")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->excludes("--calibration");
}

absl::StatusOr<Scene> CalibFlags::LoadScene() const {
  const fs::path path = inputs.front();
  if (calibration.path) {
    return FindScene(inputs, calibration.GetSource(),
                     /*is_mot=*/inputs.size() > 1 || !ContainsImagesOrVideos(path));
  }
  if (std::error_code error;
      inputs.size() > 1 || (inputs.front().contains('=') && !fs::exists(path, error))) {
    return InvalidArgument("recordings require a calibration; give it as --calibration PATH");
  }
  const auto rig_file = FindFileIgnoringCase(path, "cameras.json");
  const bool has_no_overrides =
      cameras.empty() && !calibration.overrides.metres_per_unit && !calibration.GetSource();
  if (!rig_file && has_no_overrides &&
      (IsMvTrack(path) || (IsMotBenchmark(path) && FindFileIgnoringCase(path, "Image_subsets")))) {
    return LoadBenchmarkScene(path);
  }
  const CalibrationSource source = calibration.MakeSource(rig_file.value_or(path));
  // A calibration tool's output directory also has images, but they rarely match its camera names.
  if (cameras.empty() && ContainsImagesOrVideos(path)) {
    auto scene = FindScene(inputs, source);
    if (scene.ok() || rig_file) return scene;
  }
  std::vector<RequestedCamera> requested;
  std::map<std::string, std::string> new_names;
  for (const std::string& text : cameras) {
    const size_t equals = text.find('=');
    requested.push_back({equals == std::string::npos ? text : text.substr(equals + 1)});
    if (equals != std::string::npos)
      new_names[absl::AsciiStrToLower(requested.back().name)] = text.substr(0, equals);
  }
  ASSIGN_OR_RETURN(ImportedRig imported, ImportRig(source, requested));
  for (Camera& camera : imported.rig.cameras) {
    const auto renamed = new_names.find(absl::AsciiStrToLower(camera.id));
    if (renamed != new_names.end()) camera.id = renamed->second;
  }
  RETURN_IF_ERROR(AnnotateStatus("--cameras", Validate(imported.rig)));
  return Scene(std::move(imported));
}

absl::StatusOr<OutputLock> CalibFlags::LockOutput(const Scene& scene, const fs::path& path) const {
  OutputGuard guard;
  guard.AddScene(scene);
  if (scene.sources.empty()) {
    // Only the calibration was loaded, as with --cameras, but its directory may have recordings.
    Scene recordings;
    std::ranges::copy_if(ListEntries(inputs.front()), std::back_inserter(recordings.sources),
                         IsVideoOrImageDirectory);
    guard.AddScene(recordings);
  }
  guard.AddDataset(inputs.front());
  return guard.LockOutput("--output", path);
}

absl::Status ConvertCalibration(const CalibFlags& flags) {
  if (flags.output) RETURN_IF_ERROR(ValidateOutputPath(*flags.output, {".json"}));
  ASSIGN_OR_RETURN(const Scene scene, flags.LoadScene());
  ASSIGN_OR_RETURN(const OutputLock lock, flags.LockOutput(scene, flags.output.value_or("-")));
  PrintNotes(scene.messages);
  for (const Finding& finding : CheckCalibration(scene.rig)) PrintWarnings({&finding.message, 1});
  const std::string text = FormatRigFile(scene.rig, scene.calibrated_as_stored);
  return flags.output ? WriteFile(*flags.output, text) : WriteToStdout(text);
}

absl::StatusOr<std::vector<BoxCorrespondence>> ReadInitBoxes(const Scene& scene) {
  std::vector<BoxCorrespondence> correspondences;
  if (!scene.targets_file) return correspondences;
  std::vector<std::string> warnings;
  ASSIGN_OR_RETURN(const auto targets, ReadTargetsFile(*scene.targets_file, &warnings));
  PrintWarnings(warnings);
  for (const TargetSpec& target : targets) {
    BoxCorrespondence& boxes = correspondences.emplace_back();
    for (const auto& [id, box] : target.init.boxes) {
      if (const auto camera = scene.rig.FindCamera(id))
        boxes.push_back({static_cast<size_t>(*camera), box});
    }
  }
  return correspondences;
}

// The image is empty for a camera without one.
absl::StatusOr<std::vector<cv::Mat>> ReadFirstFrames(const Scene& scene,
                                                     std::vector<Finding>& findings) {
  std::vector<cv::Mat> frames(scene.rig.cameras.size());
  for (size_t i = 0; i < scene.sources.size(); ++i) {
    if (IsDetectionsFile(scene.sources[i]) || IsLiveSource(scene.sources[i].string())) continue;
    const Camera& camera = scene.rig.cameras[i];
    ASSIGN_OR_RETURN(frames[i], ReadFirstFrame(scene.sources[i], scene.calibrated_as_stored,
                                               cv::Size(camera.width, camera.height)));
    const absl::Status size_status = ValidateFrameSize(camera, frames[i].cols, frames[i].rows);
    if (size_status.ok()) continue;
    findings.push_back(
        {Severity::kFatal,
         {camera.id},
         absl::StrCat(size_status.message(), "; K is for another size than the recording's")});
  }
  return frames;
}

void PrintCameras(const Rig& rig) {
  int width = 6;
  for (const Camera& camera : rig.cameras)
    width = std::max(width, static_cast<int>(camera.id.size()));
  absl::PrintF("%-*s  %-11s  %-7s  %8s  %9s %9s %9s\n", width, "camera", "size", "lens", "focal px",
               "x m", "y m", "z m");
  for (const Camera& camera : rig.cameras) {
    const Calibration& calibration = *camera.calibration;
    const Eigen::Vector3d position = calibration.Position();
    absl::PrintF("%-*s  %-11s  %-7s  %8.1f  %9.3f %9.3f %9.3f\n", width, camera.id,
                 absl::StrCat(camera.width, "x", camera.height),
                 calibration.lens.model() == LensModel::kFisheye ? "fisheye" : "pinhole",
                 calibration.intrinsics(0, 0), position.x(), position.y(), position.z());
  }
}

absl::Status RunCalibrationCheck(const CalibFlags& flags) {
  const fs::path plot_path = flags.output.value_or(kDefaultPlotPath);
  // The check still runs if the default plot path is not writable.
  const absl::Status plot_status = ValidateOutputPath(plot_path, {".png"});
  if (flags.output) RETURN_IF_ERROR(plot_status);
  ASSIGN_OR_RETURN(const Scene scene, flags.LoadScene());
  ASSIGN_OR_RETURN(const OutputLock lock,
                   plot_status.ok() ? flags.LockOutput(scene, plot_path) : OutputLock());
  PrintNotes(scene.messages);
  std::vector<Finding> findings;
  ASSIGN_OR_RETURN(const std::vector<cv::Mat> frames, ReadFirstFrames(scene, findings));
  ASSIGN_OR_RETURN(const auto correspondences, ReadInitBoxes(scene));
  findings.append_range(CheckCalibration(scene.rig, correspondences) | std::views::as_rvalue);

  PrintCameras(scene.rig);
  int error_count = 0;
  for (const Finding& finding : findings) {
    error_count += finding.severity == Severity::kWarning ? 0 : 1;
    absl::PrintF("%s: %s\n", finding.severity == Severity::kWarning ? "doubt" : "fault",
                 finding.message);
  }
  if (error_count == 0) absl::PrintF("No fault was found.\n");
  if (plot_status.ok()) {
    RETURN_IF_ERROR(WriteCalibrationPlot(scene.rig, frames, findings, plot_path));
    absl::PrintF("%s shows the rig from above, and z = 0 as each camera sees it.\n",
                 plot_path.string());
  } else {
    PrintWarnings({{absl::StrCat(plot_status.message(), "; choose another with --output")}});
  }
  std::fflush(stdout);
  if (error_count == 0) return absl::OkStatus();
  return InvalidArgument(
      scene.calibration->string(), ": ", findings.front().message,
      error_count > 1 ? absl::StrCat(" (the first of ", error_count, " faults)") : "");
}

}  // namespace

Action DefineCalibCommand(CLI::App& command) {
  command.require_subcommand(1);
  const auto check_flags = std::make_shared<CalibFlags>();
  CLI::App* check = command.add_subcommand("check", "Diagnose a calibration, and draw it");
  check_flags->AddToCommand(*check);
  check
      ->add_option("--output", check_flags->output,
                   absl::StrCat("The plot; ", kDefaultPlotPath, " by default"))
      ->type_name("FILE.png");
  const auto convert_flags = std::make_shared<CalibFlags>();
  CLI::App* convert = command.add_subcommand("convert", "Write a calibration as cameras.json");
  convert_flags->AddToCommand(*convert);
  convert->add_option("--output", convert_flags->output, "On stdout by default")
      ->type_name("FILE.json");
  return [=] {
    return check->parsed() ? RunCalibrationCheck(*check_flags) : ConvertCalibration(*convert_flags);
  };
}

}  // namespace epipole::cli
