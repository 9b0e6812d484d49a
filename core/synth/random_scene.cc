#include "core/synth/random_scene.h"

#include <algorithm>
#include <opencv2/core.hpp>
#include <opencv2/core/mat.hpp>
#include <opencv2/imgproc.hpp>

#include "core/base/random.h"
#include "core/datasets/scene_writer.h"
#include "core/synth/random_environment.h"
#include "core/synth/renderer.h"

namespace epipole::synth {
namespace {

constexpr double kObjectSceneRadiusM = 2;
constexpr double kAreaPerPersonM2 = 5;
constexpr double kLabelledSideFraction = 0.8;  // So that people enter and leave the area.
constexpr double kMinLabelVisibleFraction = 0.25;
constexpr double kMaxExposureS = 0.025;
constexpr int kNoiseMargin = 32;

// Simulates one camera's defocus, colour cast, exposure drift and noise.
class Sensor {
 public:
  Sensor(cv::Size size, Random& random)
      : random_(random.SampleSeed()),
        blur_px_(random.SampleUniform(0.3, 1.1)),
        drift_(random.SampleUniform(0, 0.2)),
        drift_rate_(random.SampleSymmetric(2)),
        noise_(size + cv::Size(kNoiseMargin, kNoiseMargin), CV_8SC3) {
    const double exposure = random.SampleUniform(0.75, 1.25);
    for (double& gain : gains_.val) gain = exposure * (1 + random.SampleSymmetric(0.08));
    cv::RNG(random.SampleSeed())
        .fill(noise_, cv::RNG::NORMAL, cv::Scalar::all(0),
              cv::Scalar::all(random.SampleUniform(0.5, 4)));
  }

  cv::Mat Capture(const cv::Mat& ideal_image, double time_s) {
    cv::Mat image;
    cv::GaussianBlur(ideal_image, image, {5, 5}, blur_px_);
    cv::transform(image, image,
                  cv::Matx33d::diag(gains_ * (1 + drift_ * std::sin(drift_rate_ * time_s))));
    const auto sample_offset = [&] { return static_cast<int>(random_.SampleIndex(kNoiseMargin)); };
    cv::add(image, noise_(cv::Rect(cv::Point{sample_offset(), sample_offset()}, image.size())),
            image, cv::noArray(), CV_8U);
    return image;
  }

 private:
  Random random_;
  double blur_px_;
  cv::Vec3d gains_;
  double drift_, drift_rate_;
  cv::Mat noise_;  // Larger than the image; each frame uses a random offset into it.
};

// Averages renderings at the start, middle and end of the exposure. Labels are for the middle.
Rendering RenderWithMotionBlur(const Renderer& renderer, double time_s, double exposure_s) {
  if (exposure_s <= 0) return renderer.Render(time_s);
  const Rendering start = renderer.Render(time_s - exposure_s / 2);
  Rendering middle = renderer.Render(time_s);
  const Rendering end = renderer.Render(time_s + exposure_s / 2);
  for (size_t view = 0; view < middle.images.size(); ++view) {
    cv::Mat& image = middle.images[view];
    cv::addWeighted(image, 0.5, start.images[view], 0.5, 0, image);
    cv::addWeighted(image, 2.0 / 3, end.images[view], 1.0 / 3, 0, image);
  }
  return middle;
}

// Keeps the earliest frame in which the target is visible in the most cameras.
void UpdateBestInitialFrame(const Rig& rig, const TargetLabel& label, int64_t frame,
                            TargetSpec& target) {
  TargetBoxes initial{target.init.id};
  for (size_t view = 0; view < rig.cameras.size(); ++view) {
    if (label.views[view].visible == true)
      initial.boxes.emplace_back(rig.cameras[view].id, label.views[view].box);
  }
  if (initial.boxes.size() > target.init.boxes.size()) target = {initial, frame};
}

void AddLabels(const Rendering& rendering, int64_t frame, Labels& labels) {
  for (size_t i = 0; i < labels.targets.size(); ++i) {
    LabelledTarget& target = labels.targets[i];
    target.positions[frame] = rendering.labels[i].position;
    for (size_t view = 0; view < target.boxes.size(); ++view) {
      target.boxes[view][frame] = {
          rendering.labels[i].views[view].box,
          rendering.visible_fractions[i][view] >= kMinLabelVisibleFraction};
    }
  }
}

}  // namespace

absl::Status WriteRandomScene(const SceneOptions& options, int64_t seed,
                              const std::filesystem::path& output_directory,
                              const std::function<absl::Status()>& on_frame) {
  Random random = Random::FromSeeds({seed});
  const double side_m =
      std::max(5.0, std::sqrt(kAreaPerPersonM2 * (options.count + options.distractors)));
  const double radius_m = options.people ? 0.55 * side_m : kObjectSceneRadiusM;
  const double height_m = options.people ? kNominalHeightM : 0.9;
  const EnvironmentOptions environment{options.cameras,   options.width, options.height,
                                       options.occluders, radius_m,      height_m};
  Rig rig = GenerateRig(environment, random);
  rig.fps = options.fps;
  World world = GenerateEnvironment(environment, rig, random);
  world.bodies = options.people ? GeneratePeople(options.count, options.distractors, side_m, random)
                                : GenerateMovingObjects(options.count, options.distractors,
                                                        kObjectSceneRadiusM, random);
  Labels labels;
  std::vector<TargetSpec> targets;
  for (const Body& body : world.bodies) {
    labels.targets.push_back({.id = body.id, .is_person = options.people});
    labels.targets.back().boxes.resize(options.cameras);
    if (!options.people && std::ssize(targets) < options.targets) targets.push_back({{body.id}});
  }
  const Eigen::Vector2d corner = Eigen::Vector2d::Constant(kLabelledSideFraction * side_m / 2);
  if (options.people) labels.mot_area = GroundArea{-corner, corner};
  std::vector<Sensor> sensors;
  sensors.reserve(rig.cameras.size());
  for (const Camera& camera : rig.cameras)
    sensors.emplace_back(cv::Size(camera.width, camera.height), random);
  const double exposure_s = std::min(random.SampleSymmetric(kMaxExposureS), 1 / options.fps);

  const Renderer renderer(rig, std::move(world));
  ASSIGN_OR_RETURN(const auto writer, SceneWriter::Create(output_directory, rig, options.images));
  for (int frame = 0; frame < options.frames; ++frame) {
    const double time_s = frame / options.fps;
    Rendering rendering = RenderWithMotionBlur(renderer, time_s, exposure_s);
    for (size_t view = 0; view < sensors.size(); ++view) {
      rendering.images[view] = sensors[view].Capture(rendering.images[view], time_s);
    }
    RETURN_IF_ERROR(writer->AddFrames(rendering.images));
    RETURN_IF_ERROR(on_frame());
    AddLabels(rendering, frame, labels);
    for (size_t i = 0; i < targets.size(); ++i) {
      if (2 * frame < options.frames || targets[i].init.boxes.empty())
        UpdateBestInitialFrame(rig, rendering.labels[i], frame, targets[i]);
    }
  }
  std::erase_if(targets, [](const TargetSpec& target) { return target.init.boxes.empty(); });
  return writer->Finish(labels, targets);
}

}  // namespace epipole::synth
