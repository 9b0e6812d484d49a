#include "core/media/detections/resolution_check.h"

#include <Eigen/Geometry>
#include <algorithm>
#include <ranges>
#include <set>

#include "core/geometry/person_box.h"

namespace epipole {
namespace {

constexpr size_t kSampledFrameCount = 30;
constexpr size_t kMaxSampledBoxesPerFrame = 120;  // Over all cameras.
constexpr size_t kMinSampledBoxesPerView = 16;    // Overrides the above.
constexpr double kMinSampledScore = 0.3;
constexpr double kMaxSampleSkewS = 0.15;
constexpr int kMinBoxesToCheck = 10;
// A camera whose boxes agree this often with another camera's has the right resolution.
constexpr double kConsistentAgreement = 0.5;
constexpr double kMinRescaledAgreement = 0.6;
constexpr double kMinAgreementGain = 0.35;
constexpr size_t kMinAgreeingCells = 3;  // One stationary person may agree by chance.

// A possible size of the detector's images: `size` if it is set, else the camera's times `factor`.
struct SizeHypothesis {
  double factor = 1;
  std::optional<Eigen::Vector2d> size;
  bool is_centred = false;  // Whether `left,top` is really the centre of the box.

  Eigen::Vector2d GetSize(const Camera& camera) const {
    return size.value_or(factor * camera.Bounds().size);
  }
};

// In order of preference: centres, common factors, common video and network sizes, then a sweep.
std::vector<SizeHypothesis> ListSizeHypotheses() {
  std::vector<SizeHypothesis> hypotheses = {{.is_centred = true}};
  for (const double factor : {1.5, 2.0, 3.0, 4.0, 4.0 / 3})
    hypotheses.append_range(std::array<SizeHypothesis, 2>{{{factor}, {1 / factor}}});
  static constexpr std::pair<int, int> kSizes[] = {
      {3840, 2160}, {2560, 1440}, {1920, 1080}, {1280, 720}, {960, 540}, {640, 360},
      {640, 480},   {704, 576},   {640, 640},   {416, 416},  {300, 300}, {1000, 1000}};
  for (const auto& [width, height] : kSizes)
    hypotheses.push_back({.size = Eigen::Vector2d(width, height)});
  for (int step = -55; step <= 55; ++step) {
    if (std::abs(step) > 3) hypotheses.push_back({std::pow(1.03, step)});
  }
  return hypotheses;
}

// Fractions of one camera's sampled boxes.
struct BoxFit {
  int box_count = 0;
  double agreeing = 0;          // With a box of another camera.
  double plausible_height = 0;  // PersonEstimate::HasPlausibleHeight.
  double adult_height = 0;
  double outside = 0;  // Entirely beyond the right or bottom edge.
  size_t agreeing_cell_count = 0;
};

// The cameras' most confident boxes at a few common times.
class BoxSample {
 public:
  BoxSample(std::span<const Camera> cameras, std::span<const CameraDetections> detections,
            double fps)
      : cameras_(cameras) {
    std::vector<double> times_s;
    for (const auto& [camera, content] : std::views::zip(cameras, detections)) {
      for (const int64_t frame : content.frames | std::views::keys)
        times_s.push_back(static_cast<double>(frame) / fps + camera.time_offset_s);
    }
    std::ranges::sort(times_s);
    times_s.erase(std::ranges::unique(times_s).begin(), times_s.end());
    for (const double time_s :
         times_s | std::views::stride(times_s.size() / kSampledFrameCount + 1)) {
      auto& views = boxes_.emplace_back();
      for (const auto& [camera, content] : std::views::zip(cameras, detections))
        views.push_back(SelectBoxes(content.frames, (time_s - camera.time_offset_s) * fps, fps));
      people_.emplace_back(cameras.size());
    }
    for (size_t view = 0; view < cameras.size(); ++view) Rescale(view, {});
  }

  // Recomputes the view's estimates as if its boxes were from images of the hypothesised size.
  void Rescale(size_t view, const SizeHypothesis& hypothesis) {
    const Camera& camera = cameras_[view];
    const Eigen::Array2d scale = camera.Bounds().size.cwiseQuotient(hypothesis.GetSize(camera));
    outside_counts_[view] = 0;
    for (auto [boxes, people] : std::views::zip(boxes_, people_)) {
      people[view].clear();
      for (const Box& box : boxes[view]) {
        Box scaled{box.top_left.array() * scale, box.size.array() * scale};
        if (hypothesis.is_centred) scaled.top_left -= scaled.size / 2;
        outside_counts_[view] += (scaled.top_left - camera.Bounds().size).maxCoeff() >= 0 ? 1 : 0;
        if (const auto person = EstimatePerson(*camera.calibration, scaled))
          people[view].push_back(*person);
      }
    }
  }

  BoxFit MeasureFit(size_t view) const {
    BoxFit fit{.outside = static_cast<double>(outside_counts_[view])};
    std::set<std::pair<double, double>> cells;
    double comparable_count = 0;  // Boxes at times when another camera has one.
    for (const auto& [boxes, people] : std::views::zip(boxes_, people_)) {
      fit.box_count += static_cast<int>(boxes[view].size());
      if (std::ranges::count_if(boxes, [](auto& other) { return !other.empty(); }) > 1)
        comparable_count += static_cast<double>(boxes[view].size());
      for (const PersonEstimate& person : people[view]) {
        fit.plausible_height += person.HasPlausibleHeight() ? 1 : 0;
        fit.adult_height += std::abs(person.height_m - kNominalHeightM) < 0.35 ? 1 : 0;
        if (!AgreesWithAnotherView(person, view, people)) continue;
        ++fit.agreeing;
        cells.emplace(std::floor(person.point.x()), std::floor(person.point.y()));
      }
    }
    fit.agreeing_cell_count = cells.size();
    fit.agreeing /= std::max<double>(comparable_count, kMinBoxesToCheck);
    for (double* count : {&fit.plausible_height, &fit.adult_height, &fit.outside})
      *count /= std::max(fit.box_count, 1);
    return fit;
  }

 private:
  // `frame` is fractional.
  std::vector<Box> SelectBoxes(const DetectionsByFrame& frames, double frame, double fps) const {
    const auto get_distance = [&](auto entry) {
      return entry == frames.end() ? INFINITY : std::abs(static_cast<double>(entry->first) - frame);
    };
    auto nearest = frames.lower_bound(std::llround(frame));
    if (nearest != frames.begin() && get_distance(std::prev(nearest)) < get_distance(nearest))
      --nearest;
    std::vector<Box> boxes;
    if (!(get_distance(nearest) <= std::max(0.5, kMaxSampleSkewS * fps))) return boxes;
    std::vector<Detection> detections = nearest->second;
    std::ranges::stable_sort(detections, std::greater(), &Detection::score);
    const size_t max_count =
        std::max(kMinSampledBoxesPerView, kMaxSampledBoxesPerFrame / cameras_.size());
    for (const Detection& detection : detections | std::views::take(max_count)) {
      if (detection.score >= kMinSampledScore) boxes.push_back(detection.box);
    }
    return boxes;
  }

  std::span<const Camera> cameras_;
  std::vector<std::vector<std::vector<Box>>> boxes_;  // By time, and then by camera.
  std::vector<std::vector<std::vector<PersonEstimate>>> people_;
  std::vector<int> outside_counts_ = std::vector<int>(cameras_.size());
};

struct SizeEstimate {
  size_t view;
  SizeHypothesis hypothesis;
  double rating;  // The sum over the views that were rescaled.
};

// Rescales `views` together, and returns the best hypothesis among those with a positive rating.
std::optional<SizeEstimate> SearchSizes(BoxSample& sample, std::span<const size_t> views,
                                        const auto& rate_fit) {
  constexpr double kMinImprovement = 1.1;  // Over a hypothesis that is listed earlier.
  constexpr double kMaxOutside = 0.05;
  std::optional<SizeEstimate> best;
  for (const SizeHypothesis& hypothesis : ListSizeHypotheses()) {
    for (const size_t view : views) sample.Rescale(view, hypothesis);
    SizeEstimate estimate{.hypothesis = hypothesis};
    double max_rating = 0;
    for (const size_t view : views) {
      const BoxFit fit = sample.MeasureFit(view);
      const double rating = fit.outside > kMaxOutside ? 0 : rate_fit(view, fit);
      estimate.rating += std::max(rating, fit.agreeing);
      if (rating > max_rating) std::tie(estimate.view, max_rating) = std::pair(view, rating);
    }
    if (max_rating > 0 && (!best || estimate.rating > kMinImprovement * best->rating))
      best = estimate;
  }
  for (const size_t view : views) sample.Rescale(view, {});
  return best;
}

Eigen::AlignedBox2d ComputeBoxExtent(const DetectionsByFrame& frames) {
  Eigen::AlignedBox2d extent;
  for (const Detection& detection : frames | std::views::values | std::views::join)
    extent.extend(detection.box.top_left).extend(detection.box.BottomRight());
  return extent;
}

std::string FormatPixelSize(const Eigen::Vector2d& size) {
  return absl::StrCat(std::llround(size.x()), "x", std::llround(size.y()));
}

}  // namespace

absl::Status CheckBoxResolution(std::span<const std::filesystem::path> files,
                                std::span<const Camera> cameras, double fps,
                                std::span<CameraDetections> detections) {
  if (!std::ranges::all_of(cameras, [](auto& c) { return c.calibration && c.width > 0; }))
    return absl::OkStatus();
  BoxSample sample(cameras, detections, fps);
  std::vector<BoxFit> fits;
  std::vector<size_t> suspects;
  for (size_t view = 0; view < cameras.size(); ++view) {
    const BoxFit& fit = fits.emplace_back(sample.MeasureFit(view));
    if (fit.box_count >= kMinBoxesToCheck && fit.agreeing < kConsistentAgreement)
      suspects.push_back(view);
  }
  const auto reject = [&](size_t view, const auto&... evidence) {
    return InvalidArgument(files[view].string(), ": the boxes are of another resolution than the ",
                           "calibration's image size, ",
                           FormatPixelSize(cameras[view].Bounds().size), ": ", evidence...,
                           "; scale the boxes to that size, or calibrate for theirs");
  };

  const auto rate_agreement = [&](size_t view, const BoxFit& fit) {
    const bool is_convincing =
        fit.agreeing >= std::max(kMinRescaledAgreement, fits[view].agreeing + kMinAgreementGain) &&
        fit.plausible_height >= kMinRescaledAgreement &&
        fit.agreeing_cell_count >= kMinAgreeingCells;
    return is_convincing ? fit.agreeing : 0;
  };
  std::optional<SizeEstimate> estimate;
  if (suspects.size() > 1) estimate = SearchSizes(sample, suspects, rate_agreement);
  for (const size_t& view : suspects) {
    if (!estimate && cameras.size() > 1) estimate = SearchSizes(sample, {&view, 1}, rate_agreement);
  }
  if (estimate && estimate->hypothesis.is_centred) {
    return InvalidArgument(files[estimate->view].string(), ": the boxes agree with other cameras' ",
                           "only if left,top is their centre, as in YOLO; add a header such as ",
                           "frame,id,cx,cy,w,h,score");
  }
  if (estimate) {
    return reject(estimate->view, "they agree with other cameras' if their images are about ",
                  FormatPixelSize(estimate->hypothesis.GetSize(cameras[estimate->view])));
  }

  for (const size_t& view : suspects) {
    const Eigen::Array2d size = cameras[view].Bounds().size;
    const Eigen::AlignedBox2d extent = ComputeBoxExtent(detections[view].frames);
    // Boxes that are not clipped to the image leave it on every side.
    if (fits[view].outside > 0.1 && (extent.min().array() > -0.1 * size).all()) {
      return reject(view, std::lround(100 * fits[view].outside),
                    "% lie outside the image, and they extend to ", FormatPixelSize(extent.max()));
    }
    // Heights alone are ambiguous: a wrong pose or unit also changes them.
    const bool is_confined = (extent.max().array() < 0.7 * size).all();
    const bool overflows = (extent.max().array() > 1.15 * size).any();
    const auto rate_heights = [&](size_t, const BoxFit& fit) {
      return fit.adult_height > 0.8 ? fit.adult_height : 0;
    };
    if ((is_confined || overflows) && fits[view].plausible_height < 0.3 &&
        SearchSizes(sample, {&view, 1}, rate_heights)) {
      return reject(view, "they extend to ", FormatPixelSize(extent.max()),
                    ", and have the heights of people only when rescaled");
    }
    if ((extent.max().array() < 0.51 * size).all() ||
        (overflows && (extent.min().array() > -0.02 * size).all())) {
      detections[view].warnings.push_back(absl::StrCat(
          "its boxes extend to ", FormatPixelSize(extent.max()), " in an image of ",
          FormatPixelSize(size), "; check that they have the calibration's resolution"));
    }
  }
  return absl::OkStatus();
}

}  // namespace epipole
