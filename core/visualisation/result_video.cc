#include "core/visualisation/result_video.h"

#include <algorithm>
#include <opencv2/imgproc.hpp>

#include "core/base/files.h"
#include "core/visualisation/draw.h"

namespace epipole {
namespace {

constexpr double kGridWidth = 1280;
constexpr double kGridHeight = 900;
constexpr int kMaxPlotWidth = 560;
const cv::Scalar kLabelColour(40, 40, 40);

// H.264 requires even dimensions.
int RoundDownToEven(double length) { return std::max(2, static_cast<int>(length) & ~1); }

}  // namespace

absl::StatusOr<ResultVideo> ResultVideo::Create(const std::filesystem::path& path, const Rig& rig,
                                                bool is_mot) {
  RETURN_IF_ERROR(ValidateOutputPath(path, {".mp4", ".mkv", ".mov"}));
  return ResultVideo(path, rig, is_mot);
}

ResultVideo::ResultVideo(std::filesystem::path path, const Rig& rig, bool is_mot)
    : writer_(std::move(path), rig.fps), rig_(rig), is_mot_(is_mot), plot_(rig), column_count_(1) {
  const auto count = static_cast<double>(rig.cameras.size());
  double aspect = 0;
  for (const Camera& camera : rig.cameras) aspect += 1.0 * camera.width / camera.height / count;
  for (int columns = 1; columns <= count; ++columns) {
    const double width =
        std::min(kGridWidth / columns, kGridHeight / std::ceil(count / columns) * aspect);
    if (RoundDownToEven(width) <= cell_size_.width) continue;
    column_count_ = columns;
    cell_size_ = {RoundDownToEven(width), RoundDownToEven(width / aspect)};
  }
  for (const Camera& camera : rig.cameras) {
    const double scale =
        std::min(1.0 * cell_size_.width / camera.width, 1.0 * cell_size_.height / camera.height);
    thumbnails_.push_back(cv::Mat::zeros(RoundDownToEven(camera.height * scale + 0.5),
                                         RoundDownToEven(camera.width * scale + 0.5), CV_8UC3));
  }
}

cv::Scalar ResultVideo::SelectColour(const std::string& id) {
  if (!is_mot_)
    return GetPaletteColour(object_indices_.try_emplace(id, object_indices_.size()).first->second);
  // A person may be absent from some results, and a live run has no limit on their number, so the
  // colour is a function of the id. Consecutive numbers have different sums of digits.
  return GetPaletteColour(std::ranges::fold_left(id, 0uz, std::plus()));
}

void ResultVideo::DrawView(size_t view, const StepResult& result, cv::Mat& tile) const {
  thumbnails_[view].copyTo(tile);
  const Eigen::Vector2d scale =
      Eigen::Vector2d(tile.cols, tile.rows).cwiseQuotient(rig_.cameras[view].Bounds().size);
  for (const TargetResult& target : result.targets) {
    const ViewResult& view_result = target.views[view];
    if (!view_result.box || target.status == TrackStatus::kLost) continue;
    const Box box{view_result.box->top_left.cwiseProduct(scale),
                  view_result.box->size.cwiseProduct(scale)};
    const cv::Scalar& colour = colours_.at(target.id);
    DrawBox(tile, box, colour, view_result.visibility != Visibility::kVisible);
    // Too many labels would cover the image.
    if (is_mot_ && view_result.visibility != Visibility::kVisible) continue;
    DrawLabel(tile,
              target.id + (view_result.visibility == Visibility::kOccluded ? " (hidden)" : ""),
              cv::Point2d(box.top_left.x() - 1, box.top_left.y() - 2), colour);
  }
  DrawLabel(tile, rig_.cameras[view].id + (result.cameras[view].skew_s ? "" : " (no frame)"),
            {0, 0}, kLabelColour);
}

absl::Status ResultVideo::Write(std::span<const cv::Mat> images, const StepResult& result) {
  colours_.clear();
  for (const TargetResult& target : result.targets) colours_[target.id] = SelectColour(target.id);

  const int rows = (static_cast<int>(images.size()) + column_count_ - 1) / column_count_;
  const cv::Size grid(column_count_ * cell_size_.width, rows * cell_size_.height);
  const int plot_width =
      is_mot_ || plot_.camera_count() >= 2 ? std::min(grid.height, kMaxPlotWidth) : 0;
  cv::Mat canvas = cv::Mat::zeros(grid.height, grid.width + plot_width, CV_8UC3);
  for (int view = 0; view < std::ssize(images); ++view) {
    cv::Mat& thumbnail = thumbnails_[view];
    if (!images[view].empty()) {
      cv::resize(images[view], thumbnail, thumbnail.size(), 0, 0,
                 images[view].cols >= 2 * thumbnail.cols ? cv::INTER_AREA : cv::INTER_LINEAR);
      if (thumbnail.channels() == 1) cv::cvtColor(thumbnail, thumbnail, cv::COLOR_GRAY2BGR);
    }
    const cv::Point cell(view % column_count_ * cell_size_.width,
                         view / column_count_ * cell_size_.height);
    cv::Mat tile =
        canvas(cv::Rect(cell + cv::Point(cell_size_ - thumbnail.size()) / 2, thumbnail.size()));
    DrawView(view, result, tile);
  }
  if (plot_width > 0) {
    cv::Mat panel = canvas.colRange(grid.width, canvas.cols);
    plot_.Draw(result, colours_, panel);
  }
  DrawLabel(canvas, absl::StrCat("frame ", result.frame), {canvas.cols, canvas.rows}, kLabelColour);

  return writer_.Write(canvas);
}

}  // namespace epipole
