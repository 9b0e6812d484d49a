#include <iostream>

#include "absl/strings/str_format.h"
#include "cli/common/console.h"
#include "cli/common/model_flags.h"
#include "cli/common/scene_flags.h"
#include "cli/train/train_flags.h"
#include "core/train/pseudo_labels.h"

namespace epipole::cli {
namespace {

using train::FrameRange;

train::ProgressCallback MakeProgressCallback(Progress& progress) {
  return [&progress](int64_t count) {
    progress.Update(count);
    return IsInterrupted() ? absl::CancelledError("interrupted") : absl::OkStatus();
  };
}

absl::StatusOr<std::vector<FrameRange>> OpenLabelledScenes(
    const std::string& path, Split split, const TrainFlags& flags,
    const std::shared_ptr<train::TempBlobFile>& blob_file) {
  ASSIGN_OR_RETURN(std::vector<LabelledScene> scenes,
                   FindLabelledScenes(path, split, flags.calibration.GetSource()));
  if (scenes.empty())
    return InvalidArgument(path, " has no ", split == Split::kTrain ? "training" : "validation",
                           " split");
  PrintNotes(scenes.front().scene.messages);
  Progress progress("decoding", "frames", 0);
  for (const LabelledScene& scene : scenes) {
    for (const std::string& warning : scene.warnings)
      progress.PrintMessage(absl::StrCat("warning: ", warning));
  }
  const int64_t frames = split == Split::kTrain ? flags.frames : INT64_MAX;
  const train::SequenceOptions options{blob_file, frames, flags.GetThreadCount(),
                                       MakeProgressCallback(progress)};
  return AnnotateStatus(path, train::OpenSequences(std::move(scenes), options));
}

absl::StatusOr<std::vector<train::TrackPoint>> RunTeacherModel(const train::FrameStore& store,
                                                               const TrainFlags& flags) {
  ASSIGN_OR_RETURN(const auto models,
                   LoadModels(std::vector{std::string(kDefaultPeopleModel)},
                              {.threads = flags.GetThreadCount(),
                               .fetch = FetchWeights,
                               .executor = flags.UsesGpu() ? nn::CreateCudaExecutor() : nullptr}));
  Progress progress("labelling", "frames", store.frame_count());
  return train::RunTeacher(models.front().people_model(), store, MakeProgressCallback(progress));
}

// Of a benchmark, only the training split is opened.
absl::StatusOr<std::shared_ptr<train::Sequence>> OpenUnlabelledScene(
    const std::string& path, const TrainFlags& flags,
    const std::shared_ptr<train::TempBlobFile>& blob_file) {
  int64_t frames = flags.frames;
  Scene scene;
  std::optional<GroundArea> tracked_area;
  if (IsDataset(path)) {
    ASSIGN_OR_RETURN(const auto scenes,
                     FindLabelledScenes(path, Split::kTrain, flags.calibration.GetSource()));
    const auto labelled = scenes.size() == 1 && scenes[0].mot_spec
                              ? GetLabelledFrameRange(scenes[0].labels)
                              : std::nullopt;
    if (!labelled) return InvalidArgument(path, ": for --self-label, name each scene by itself");
    scene = scenes[0].scene;
    tracked_area = scenes[0].labels.mot_area;
    frames = std::min(frames, labelled->second + 1);
  } else {
    ASSIGN_OR_RETURN(scene, FindScene({&path, 1}, flags.calibration.GetSource(), /*is_mot=*/true));
  }
  PrintNotes(scene.messages);
  RETURN_IF_ERROR(AnnotateStatus(path, ValidateGroundPlane(scene.rig)));
  Progress progress("decoding", "frames", 0);
  ASSIGN_OR_RETURN(
      train::FrameStore store,
      train::FrameStore::Open(scene, 0, frames, blob_file, MakeProgressCallback(progress)));
  return std::make_shared<train::Sequence>(train::Sequence{
      path, std::move(store), {.mot_area = ComputeVisibleArea(scene.rig)}, {}, tracked_area});
}

absl::StatusOr<FrameRange> PseudoLabelScene(const std::string& path, const TrainFlags& flags,
                                            const std::shared_ptr<train::TempBlobFile>& blob_file,
                                            const std::filesystem::path& cache) {
  ASSIGN_OR_RETURN(const auto sequence, OpenUnlabelledScene(path, flags, blob_file));
  if (!std::filesystem::exists(cache)) {
    ASSIGN_OR_RETURN(const auto points,
                     AnnotateStatus(path, RunTeacherModel(sequence->frame_store, flags)));
    RETURN_IF_ERROR(train::WriteTrackPoints(points, cache));
  }
  ASSIGN_OR_RETURN(const auto points, train::ReadTrackPoints(cache));
  const int64_t frames = sequence->frame_store.frame_count();
  train::SmoothPseudoLabels(points, frames, sequence->frame_store.rig().fps, *sequence);
  size_t point_count = 0;
  for (const LabelledTarget& target : sequence->labels.targets)
    point_count += target.positions.size();
  if (point_count == 0) {
    std::filesystem::remove(cache);
    return InvalidArgument(
        path,
        ": no person was tracked for at least 1 s; check the output of `epipole track --people "
        "--render`");
  }
  std::cerr << absl::StrFormat("%s: %d model-labelled points on %d tracks\n", path, point_count,
                               sequence->labels.targets.size());
  return FrameRange{sequence, 0, frames};
}

}  // namespace

absl::StatusOr<train::DatasetSplit> OpenTrainingData(const TrainFlags& flags, bool self_label,
                                                     const train::RunDirectory& run) {
  ASSIGN_OR_RETURN(const auto blob_file, train::TempBlobFile::Create(run.path()));
  train::Dataset validation, dataset;
  if (!flags.validation.empty()) {
    ASSIGN_OR_RETURN(validation.sources.emplace_back(),
                     OpenLabelledScenes(flags.validation, Split::kValidation, flags, blob_file));
  }
  for (const std::string& path : flags.data) {
    const std::filesystem::path cache = run.GetTrackPointsPath(dataset.sources.size());
    std::vector<FrameRange>& source = dataset.sources.emplace_back();
    if (self_label) {
      ASSIGN_OR_RETURN(source.emplace_back(), PseudoLabelScene(path, flags, blob_file, cache));
    } else {
      ASSIGN_OR_RETURN(source, OpenLabelledScenes(path, Split::kTrain, flags, blob_file));
    }
  }
  return flags.validation.empty() ? train::SplitDataset(dataset)
                                  : train::DatasetSplit{dataset, validation};
}

}  // namespace epipole::cli
