#include "core/datasets/ground_grid.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "core/base/directory.h"
#include "core/calibration/formats/mot_benchmark.h"
#include "core/geometry/person_box.h"
#include "core/parsing/json_object.h"

namespace epipole {
namespace {

constexpr size_t kMinGridSamples = 6;
constexpr size_t kMaxGridSamples = 300;
constexpr int kMaxGridPeriod = 20'000;
constexpr double kMaxGridSide = 1e6;
constexpr double kMaxGridErrorM = 0.5;  // Between a cell and the feet of its boxes.
constexpr double kMetresPerUnitChoices[] = {1, 0.01, 0.001};
constexpr char kGridFileAdvice[] =
    "state them in grid.json, as in {\"size\": [1000, 640], \"cell_m\": 0.025, \"origin\": [0, 0], "
    "\"metres_per_unit\": 1}";

double ComputeMedianValue(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

// A position id, and the person that its boxes show, on the calibration files' own axes.
struct GridSample {
  int64_t position_id;
  PersonEstimate person;
};

std::vector<GridSample> LocateGridLabels(std::span<const GridLabel> labels,
                                         const MotBenchmarkRig& benchmark) {
  std::vector<GridSample> samples;
  std::set<int64_t> position_ids;
  for (const GridLabel& label : labels) {
    std::vector<double> xs, ys, heights;
    for (const auto& [view, box] : label.boxes) {
      const Camera& camera = benchmark.rig.cameras[view];
      // A box that touches the border may have been clipped.
      const Box interior{{1, 1}, camera.Bounds().size.array() - 3};
      const auto person = EstimatePerson(*camera.calibration, box);
      if (!person || ComputeOverlapRatio(box, interior) < 0.999) continue;
      xs.push_back(person->point.x());
      ys.push_back(benchmark.spec.mirrored ? -person->point.y() : person->point.y());
      heights.push_back(person->height_m);
    }
    if (xs.empty() || !position_ids.insert(label.position_id).second) continue;
    samples.push_back(
        {label.position_id,
         {{ComputeMedianValue(xs), ComputeMedianValue(ys)}, ComputeMedianValue(heights)}});
  }
  return {std::from_range, samples | std::views::stride(samples.size() / kMaxGridSamples + 1)};
}

double ComputeMedianGridError(const MotBenchmarkSpec& spec, std::span<const GridSample> samples) {
  std::vector<double> errors;
  for (const auto& [id, person] : samples)
    errors.push_back((spec.origin + spec.cell_m * spec.PositionIdToCell(id) - person.point).norm());
  return ComputeMedianValue(errors);
}

// Fits the origin and cell size of `spec` by least squares. Returns the RMS error in metres.
double FitOriginAndCell(std::span<const GridSample> samples, MotBenchmarkSpec& spec) {
  Eigen::Matrix2Xd cells(2, samples.size()), points(2, samples.size());
  for (const auto& [i, sample] : std::views::enumerate(samples)) {
    cells.col(i) = spec.PositionIdToCell(sample.position_id);
    points.col(i) = sample.person.point;
  }
  const Eigen::Vector2d mean_cell = cells.rowwise().mean(), mean_point = points.rowwise().mean();
  cells.colwise() -= mean_cell;
  points.colwise() -= mean_point;
  spec.cell_m = cells.cwiseProduct(points).sum() / cells.squaredNorm();
  spec.origin = mean_point - spec.cell_m * mean_cell;
  const double error_m = (points - spec.cell_m * cells).norm() / std::sqrt(samples.size());
  return spec.cell_m > 0 ? error_m : INFINITY;
}

// Boxes give a grid only to a few centimetres, and real grids have round values.
void RoundOriginAndCell(std::span<const GridSample> samples, MotBenchmarkSpec& spec) {
  for (const double cell_m : {0.01, 0.02, 0.025, 0.04, 0.05, 0.1, 0.2, 0.25, 0.5, 1.0}) {
    if (std::abs(spec.cell_m / cell_m - 1) < 0.04) spec.cell_m = cell_m;
  }
  spec.origin.setZero();
  for (const auto& [id, person] : samples)
    spec.origin += (person.point - spec.cell_m * spec.PositionIdToCell(id)) / samples.size();
  for (double& value : spec.origin) {
    const double rounded = std::round(2 * value) / 2;
    value = (std::abs(value - rounded) < 0.12 ? rounded : std::round(100 * value) / 100) + 0.0;
  }
}

// Tries every number of cells per row, in both axis orders. Returns nullopt unless one fits
// distinctly better than the others.
std::optional<MotBenchmarkSpec> InferGrid(std::span<const GridSample> samples,
                                          MotBenchmarkSpec spec) {
  constexpr double kMinErrorRatio = 1.15;
  std::optional<MotBenchmarkSpec> best;
  double best_error_m = INFINITY, second_error_m = INFINITY;
  for (const bool i_varies_fastest : {true, false}) {
    spec.i_varies_fastest = i_varies_fastest;
    for (int period = 2; period <= kMaxGridPeriod; ++period) {
      spec.grid_size.setConstant(period);
      const double error_m = FitOriginAndCell(samples, spec);
      second_error_m = std::min(second_error_m, std::max(error_m, best_error_m));
      if (error_m < best_error_m) std::tie(best, best_error_m) = std::pair(spec, error_m);
    }
  }
  if (best_error_m > kMaxGridErrorM || second_error_m <= kMinErrorRatio * best_error_m)
    return std::nullopt;
  RoundOriginAndCell(samples, *best);
  best->grid_size[best->i_varies_fastest ? 1 : 0] = 1;  // Position ids do not determine it.
  return best;
}

// Extends the grid's rows to the next whole metre that is at least 0.5 m beyond every label.
void ExtendGridToLabels(std::span<const GridLabel> labels, MotBenchmarkSpec& spec) {
  const int axis = spec.i_varies_fastest ? 1 : 0;
  const double last_row = spec.PositionIdToCell(
      std::ranges::max(labels, {}, &GridLabel::position_id).position_id)[axis];
  if (last_row < spec.grid_size[axis]) return;
  const double row_count = std::ceil(last_row * spec.cell_m + 0.5) / spec.cell_m;
  spec.grid_size[axis] = static_cast<int>(std::round(std::min(row_count, kMaxGridSide)));
}

// Returns the unit under which `length_m` is within a factor of `max_ratio` of `expected_m`.
std::optional<double> FindUnit(double length_m, double expected_m, double max_ratio,
                               const MotBenchmarkSpec& spec) {
  for (const double unit : kMetresPerUnitChoices) {
    const double ratio = length_m / spec.metres_per_unit * unit / expected_m;
    if (ratio < max_ratio && ratio > 1 / max_ratio) return unit;
  }
  return std::nullopt;
}

// Corrects a unit that puts the cameras at an implausible height.
void GuessUnitFromCameras(MotBenchmarkRig& benchmark) {
  std::vector<double> heights_m;
  heights_m.reserve(benchmark.rig.cameras.size());
  for (const Camera& camera : benchmark.rig.cameras)
    heights_m.push_back(camera.calibration->Position().z());
  const double height_m = ComputeMedianValue(heights_m);
  if (height_m > 1 && height_m < 50) return;
  const auto unit = FindUnit(height_m, 4, 3.2, benchmark.spec).or_else([&] {
    return FindUnit(height_m, 4, 12, benchmark.spec);
  });
  if (unit) SetMetresPerUnit(*unit, benchmark);
}

void MarkAsCustomGrid(MotBenchmarkSpec& spec) {
  spec.scored_cell_m = spec.cell_m;
  spec.gate_m = 1;
}

absl::Status ReadGridFile(const std::filesystem::path& file, MotBenchmarkRig& benchmark) {
  ASSIGN_OR_RETURN(const nlohmann::json document, ReadJsonFile(file));
  ASSIGN_OR_RETURN(const auto object,
                   JsonObject::Create(document,
                                      {"size", "cell_m", "origin", "metres_per_unit",
                                       "i_varies_fastest", "fps", "first_test_frame"},
                                      JsonObject::UnknownKeyPolicy::kReject));
  const auto get_positive = [&](std::string_view key) -> absl::StatusOr<double> {
    ASSIGN_OR_RETURN(const double value, object.GetNumber(key));
    if (value >= 1e-4 && value <= 1e3) return value;
    return InvalidArgument("\"", key, "\" is ", value, "; it must be from 0.0001 to 1000");
  };
  MotBenchmarkSpec& spec = benchmark.spec;
  ASSIGN_OR_RETURN(const std::vector<double> size, object.GetNumbers("size"));
  const auto is_side = [](double n) { return n >= 1 && n <= kMaxGridSide && n == std::floor(n); };
  if (size.size() != 2 || !std::ranges::all_of(size, is_side))
    return InvalidArgument("\"size\" must be two cell counts from 1 to ", kMaxGridSide);
  spec.grid_size = Eigen::Vector2d(size[0], size[1]).cast<int>();
  ASSIGN_OR_RETURN(spec.cell_m, get_positive("cell_m"));
  ASSIGN_OR_RETURN(const std::vector<double> origin,
                   object.Has("origin") ? object.GetNumbers("origin") : std::vector<double>(2));
  if (origin.size() != 2) return InvalidArgument("\"origin\" must be [x, y], in metres");
  spec.origin = {origin[0], origin[1]};
  ASSIGN_OR_RETURN(spec.i_varies_fastest,
                   object.Has("i_varies_fastest") ? object.GetBool("i_varies_fastest") : true);
  ASSIGN_OR_RETURN(spec.first_test_number,
                   object.Has("first_test_frame") ? object.GetInt("first_test_frame") : INT32_MAX);
  ASSIGN_OR_RETURN(spec.fps, object.Has("fps") ? get_positive("fps") : 2.0);
  benchmark.rig.fps = spec.fps;
  ASSIGN_OR_RETURN(const double metres_per_unit, get_positive("metres_per_unit"));
  SetMetresPerUnit(metres_per_unit, benchmark);
  MarkAsCustomGrid(spec);
  return Validate(spec.GetArea());
}

std::string DescribeGrid(const MotBenchmarkSpec& spec) {
  return absl::StrCat("a grid of ", spec.grid_size.x(), " x ", spec.grid_size.y(), " cells of ",
                      spec.cell_m, " m from (", spec.origin.x(), ", ", spec.origin.y(),
                      "), and a calibration unit of ", spec.metres_per_unit, " m");
}

// Returns `benchmark` with the unit and grid that the boxes imply, or nullopt if there are none.
std::optional<MotBenchmarkRig> InferUnitAndGrid(std::span<const GridLabel> labels,
                                                MotBenchmarkRig benchmark) {
  GuessUnitFromCameras(benchmark);
  std::vector<double> heights_m;
  for (const GridSample& sample : LocateGridLabels(labels, benchmark))
    heights_m.push_back(sample.person.height_m);
  if (heights_m.size() < kMinGridSamples) return std::nullopt;
  const auto unit = FindUnit(ComputeMedianValue(heights_m), kNominalHeightM, 1.5, benchmark.spec);
  if (!unit) return std::nullopt;
  SetMetresPerUnit(*unit, benchmark);
  const std::vector<GridSample> samples = LocateGridLabels(labels, benchmark);
  auto spec = samples.size() < kMinGridSamples ? std::nullopt : InferGrid(samples, benchmark.spec);
  if (!spec) return std::nullopt;
  benchmark.spec = *std::move(spec);
  MarkAsCustomGrid(benchmark.spec);
  return benchmark;
}

}  // namespace

absl::StatusOr<std::optional<std::string>> ResolveGroundGrid(const std::filesystem::path& directory,
                                                             std::span<const GridLabel> labels,
                                                             MotBenchmarkRig& benchmark) {
  if (const auto file = FindFileIgnoringCase(directory, "grid.json")) {
    RETURN_IF_ERROR(AnnotateStatus(file->string(), ReadGridFile(*file, benchmark)));
    return std::nullopt;
  }
  MotBenchmarkSpec& spec = benchmark.spec;
  const bool is_recognised = HasBenchmarkCameras(benchmark);
  const std::string prefix =
      absl::StrCat(directory.string(), ": it has the layout of ", spec.name, ", but not its ",
                   is_recognised ? "grid" : "cameras", "; ");
  const std::vector<GridSample> samples = LocateGridLabels(labels, benchmark);
  const bool has_boxes = samples.size() >= kMinGridSamples;
  bool fits_boxes = has_boxes && ComputeMedianGridError(spec, samples) < kMaxGridErrorM;
  if (is_recognised && (fits_boxes || !has_boxes)) return std::nullopt;
  // A grid that differs by a few cells per row also has a small error, so inference comes first.
  if (auto inferred = InferUnitAndGrid(labels, benchmark)) {
    const int axis = spec.i_varies_fastest ? 0 : 1;
    if (!fits_boxes || inferred->spec.grid_size[axis] != spec.grid_size[axis])
      benchmark = *std::move(inferred);
    fits_boxes = true;
  } else if (is_recognised) {
    return std::nullopt;
  }

  if (fits_boxes) {
    ExtendGridToLabels(labels, spec);
  } else if (has_boxes ||
             (!labels.empty() && std::ssize(benchmark.rig.cameras) != spec.camera_count)) {
    return InvalidArgument(prefix, "its grid and unit cannot be inferred from the labels; ",
                           kGridFileAdvice);
  } else {
    GuessUnitFromCameras(benchmark);
  }
  return absl::StrCat(prefix,
                      fits_boxes ? "the labels' boxes imply " : "no boxes confirm the guess of ",
                      DescribeGrid(spec), "; ", spec.fps, " fps and a test split from frame ",
                      spec.first_test_number, " are assumed; to change them, ", kGridFileAdvice);
}

}  // namespace epipole
