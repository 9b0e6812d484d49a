#include <algorithm>
#include <opencv2/imgproc.hpp>

#include "absl/strings/str_format.h"
#include "core/eval/report/report.h"
#include "core/eval/sot_accumulator.h"
#include "core/media/image/codec.h"
#include "core/media/sources/scene_reader.h"
#include "core/visualisation/draw.h"

namespace epipole {
namespace {

constexpr size_t kMaxFailureCases = 6;
constexpr int kThumbnailWidth = 480;
constexpr int kThumbnailHeight = 300;
constexpr int kJpegQuality = 82;
// Late enough to show the failure, and early enough to show its cause.
constexpr size_t kFailureFrameOffset = 5;

struct FailureCase {
  const LabelledScene* scene;
  const TargetSequence* target;
  int camera;
  const BoxPair* pair;
  size_t run_length = 0;  // The length of the run of failed frames that contains `pair`.
  std::string jpeg;
};

// Selects a frame in the view's longest failure run or, without one, the frame of lowest IoU.
std::optional<FailureCase> FindWorstFrame(const ViewSequence& view, FailureCase failure) {
  std::vector<const BoxPair*> run;
  for (const BoxPair& pair : view.frames) {
    if (!pair.ground_truth.visible) continue;
    if (pair.iou < kSuccessIou) {
      run.push_back(&pair);
    } else {
      run.clear();
    }
    if (run.size() > failure.run_length) {
      failure.run_length = run.size();
      failure.pair = run[std::min(run.size() / 2, kFailureFrameOffset)];
    } else if (failure.run_length == 0 &&
               (failure.pair == nullptr || pair.iou < failure.pair->iou)) {
      failure.pair = &pair;
    }
  }
  return failure.pair == nullptr ? std::nullopt : std::optional(std::move(failure));
}

// Returns a JPEG of the image region around both boxes.
std::string RenderFailureCase(const cv::Mat& pixels, const BoxPair& pair) {
  const Box image_bounds = Box::FromXywh(0, 0, pixels.cols, pixels.rows);
  const Box ground_truth = pair.ground_truth.box,
            predicted = pair.predicted.box.value_or(ground_truth);
  const Eigen::Vector2d low = ground_truth.top_left.cwiseMin(predicted.top_left);
  const Eigen::Vector2d high = ground_truth.BottomRight().cwiseMax(predicted.BottomRight());
  const Eigen::Vector2d size(kThumbnailWidth, kThumbnailHeight);
  const double zoom = std::max(std::min(3.0, 0.6 / (high - low).cwiseQuotient(size).maxCoeff()),
                               size.cwiseQuotient(image_bounds.size).minCoeff());
  const Eigen::Vector2d margin = image_bounds.size - size / zoom;
  const Eigen::Vector2d top_left = ((low + high - size / zoom) / 2)
                                       .cwiseMax((margin / 2).cwiseMin(0))
                                       .cwiseMin(margin.cwiseMax(margin / 2));
  cv::Mat source = pixels, image;
  if (pixels.channels() == 1) cv::cvtColor(pixels, source, cv::COLOR_GRAY2BGR);
  // Downscale separately, because warpAffine does not anti-alias.
  const double downscale = std::clamp(zoom, 2.0 / std::min(pixels.cols, pixels.rows), 1e9);
  if (downscale < 1) cv::resize(source, source, {}, downscale, downscale, cv::INTER_AREA);
  const double warp_scale = zoom / std::min(downscale, 1.0);
  cv::warpAffine(
      source, image,
      cv::Matx23d(warp_scale, 0, -top_left.x() * zoom, 0, warp_scale, -top_left.y() * zoom),
      {kThumbnailWidth, kThumbnailHeight});
  const auto draw_box = [&](const Box& box, const cv::Scalar& colour, const char* tag, bool below) {
    const Box clipped = Intersect({(box.top_left - top_left) * zoom, box.size * zoom},
                                  Box::FromXywh(1, 1, kThumbnailWidth - 2, kThumbnailHeight - 2));
    if (clipped.IsEmpty()) return;
    constexpr int kTagHeight = 18;
    DrawBox(image, clipped, colour, /*dashed=*/false);
    const double y = below ? clipped.BottomRight().y() + kTagHeight : clipped.top_left.y();
    DrawLabel(image, tag, {static_cast<int>(clipped.top_left.x()), static_cast<int>(y)}, colour);
  };
  if (pair.predicted.box) draw_box(predicted, GetPaletteColour(5), "result", /*below=*/true);
  draw_box(ground_truth, GetPaletteColour(1), "label", /*below=*/false);
  return EncodeJpeg(image, kJpegQuality);
}

// A case whose frame cannot be read gets no image.
void AddThumbnails(std::vector<FailureCase>& cases) {
  std::map<const LabelledScene*, std::map<int64_t, std::vector<FailureCase*>>> by_scene;
  for (FailureCase& failure : cases)
    by_scene[failure.scene][failure.pair->frame].push_back(&failure);
  for (const auto& [scene, frames] : by_scene) {
    auto reader = SceneReader::Open(scene->scene);
    for (const auto& [frame, frame_cases] : frames) {
      if (!reader.ok() || !reader->SkipTo(frame).ok()) break;
      const auto images = reader->ReadNext();
      if (!images.ok() || !*images) break;
      for (FailureCase* failure : frame_cases) {
        const auto& image = (**images)[failure->camera];
        if (image && !image->pixels.empty())
          failure->jpeg = RenderFailureCase(image->pixels, *failure->pair);
      }
    }
  }
}

}  // namespace

Section MakeFailureCaseSection(const Evaluation& evaluation) {
  std::vector<FailureCase> cases;
  for (const SceneEvaluation& scene : evaluation.scenes) {
    for (const TargetSequence& target : scene.sot.targets) {
      for (const ViewSequence& view : target.views) {
        auto failure = FindWorstFrame(view, {scene.labelled, &target, view.camera});
        if (failure) cases.push_back(*std::move(failure));
      }
    }
  }
  std::ranges::stable_sort(cases, std::greater(), [](const FailureCase& failure) {
    return std::pair(failure.run_length, -failure.pair->iou);
  });
  cases.resize(std::min(cases.size(), kMaxFailureCases));
  AddThumbnails(cases);

  Section section{"Worst moments", "The views that failed longest, just after they did."};
  for (auto& [scene, target, camera, pair, run_length, jpeg] : cases) {
    section.images.push_back(
        {absl::StrCat(evaluation.scenes.size() > 1 ? scene->name + ": " : "", target->id, " in ",
                      scene->scene.rig.cameras[camera].id, ", frame ", pair->frame),
         absl::StrCat(pair->predicted.box ? absl::StrFormat("IoU %.2f", pair->iou) : "No box",
                      run_length == 0   ? ", its lowest."
                      : run_length == 1 ? ", under 0.5 in this frame alone."
                                        : absl::StrCat(". Under 0.5 for ", run_length, " frames.")),
         std::move(jpeg)});
  }
  return section;
}

}  // namespace epipole
