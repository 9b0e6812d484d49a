#include "core/synth/crowd_simulator.h"

#include <Eigen/Geometry>
#include <algorithm>
#include <numbers>
#include <numeric>
#include <opencv2/imgproc.hpp>

#include "core/synth/world.h"

namespace epipole::synth {
namespace {

using Eigen::Vector2d;
using Eigen::Vector3d;

constexpr double kTwoPi = 2 * std::numbers::pi;
constexpr double kMaxIntegrationStepSeconds = 0.05;
constexpr double kReactionSeconds = 0.5;
constexpr double kRepulsionRadiusM = 1;
constexpr double kBodyDiameterM = 0.45;
constexpr double kMinDetectionPixels = 20;
constexpr double kMaxOccludedFraction = 0.7;

cv::Scalar GetMaterialColour(CrowdSimulator::Material material, size_t person) {
  const auto hue = [&](double phase, double mean, double amplitude) {
    const auto wave = [&](double shift) {
      return mean + amplitude * std::cos(phase + shift + 2.4 * static_cast<double>(person));
    };
    return cv::Scalar(wave(0), wave(2.1), wave(4.2));
  };
  if (material == CrowdSimulator::Material::kShirt) return hue(0, 120, 85);
  if (material == CrowdSimulator::Material::kTrousers) return hue(1, 50, 22);
  return material == CrowdSimulator::Material::kSkin ? cv::Scalar(125, 150, 200)
                                                     : cv::Scalar(28, 30, 36);
}

}  // namespace

Rig MakePerimeterRig(int cameras, double side_m, double height_m) {
  Rig rig{.floor = true};
  for (int i = 0; i < cameras; ++i) {
    const double angle = 0.5 + kTwoPi * i / std::max(cameras, 3);
    const Vector2d position = (0.75 * side_m + 2) * Vector2d(std::cos(angle), std::sin(angle));
    rig.cameras.push_back(MakeLookAtCamera(
        i, 1920, 1080, 0.6, {position.x(), position.y(), height_m}, Vector3d::Zero()));
  }
  return rig;
}

Rig MakeCeilingRig(int cameras, double side_m, double height_m, bool fisheyes) {
  Rig rig{.floor = true};
  const int column_count = static_cast<int>(std::ceil(std::sqrt(cameras)));
  const int row_count = (cameras + column_count - 1) / column_count;
  for (int i = 0; i < cameras; ++i) {
    const int row = i / column_count;
    const Vector3d position(side_m * ((i % column_count + 0.5) / column_count - 0.5),
                            side_m * ((row + 0.5) / row_count - 0.5), height_m);
    // Cycles through +x, +y, -x and -y, but never faces out of the square.
    const double angle = kTwoPi * (i + 2 * row) / 4;
    Vector3d forward = 1.6 * height_m * Vector3d(std::cos(angle), std::sin(angle), 0);
    if ((position + forward).head<2>().cwiseAbs().maxCoeff() > side_m / 2) forward *= -1;
    const Vector3d target =
        position + (fisheyes ? 0.001 : 1) * forward - height_m * Vector3d::UnitZ();
    Camera& camera =
        rig.cameras.emplace_back(fisheyes ? MakeLookAtCamera(i, 1440, 1440, 0.36, position, target)
                                          : MakeLookAtCamera(i, 1920, 1080, 0.5, position, target));
    if (fisheyes) camera.calibration->lens = *Lens::Create(LensModel::kFisheye, std::array{-0.02});
  }
  return rig;
}

CrowdSimulator::CrowdSimulator(const Options& options) : options_(options), random_(options.seed) {
  for (int i = 0; i < options.people; ++i) {
    const bool child = random_.SampleUniform(0, 1) < options.child_fraction;
    pedestrians_.push_back(
        {SamplePosition(), Vector2d::Zero(), SamplePosition(),
         child ? random_.SampleUniform(1, 1.4) : random_.SampleUniform(1.55, 1.9),
         options.speed_m_s * random_.SampleUniform(0.7, 1.2)});
  }
  Advance(2);
}

Vector2d CrowdSimulator::SamplePosition() {
  const double x = random_.SampleUniform(-0.5, 0.5);
  return options_.side_m * Vector2d(x, random_.SampleUniform(-0.5, 0.5));
}

void CrowdSimulator::Advance(double seconds) {
  const int step_count = static_cast<int>(std::ceil(seconds / kMaxIntegrationStepSeconds));
  for (int i = 0; i < step_count; ++i) IntegrateMotion(seconds / step_count);
}

void CrowdSimulator::IntegrateMotion(double seconds) {
  for (Pedestrian& pedestrian : pedestrians_) {
    if ((pedestrian.goal - pedestrian.position).norm() < kRepulsionRadiusM) {
      pedestrian.goal = SamplePosition();
      pedestrian.pause_s = random_.SampleUniform(-2, 3);
    }
    pedestrian.pause_s -= seconds;
    Vector2d desired_velocity =
        (pedestrian.goal - pedestrian.position).normalized() * (pedestrian.pause_s < 0 ? 1 : 0);
    for (const Pedestrian& other : pedestrians_) {
      const Vector2d separation = pedestrian.position - other.position;
      if (&other == &pedestrian || separation.squaredNorm() > kRepulsionRadiusM * kRepulsionRadiusM)
        continue;
      desired_velocity += (kRepulsionRadiusM - separation.norm()) *
                          (2 * separation.normalized() + separation.unitOrthogonal());
      pedestrian.position +=
          separation.normalized() * std::max(0.0, kBodyDiameterM - separation.norm()) / 2;
    }
    desired_velocity *= pedestrian.speed_m_s / std::max(1.0, desired_velocity.norm());
    pedestrian.velocity += (desired_velocity - pedestrian.velocity) * seconds / kReactionSeconds;
    pedestrian.position += pedestrian.velocity * seconds;
    pedestrian.gait_phase += 4.5 * pedestrian.velocity.norm() * seconds;
  }
}

GroundPoints CrowdSimulator::GetGroundTruth() const {
  GroundPoints ground_truth;
  for (const Pedestrian& pedestrian : pedestrians_)
    ground_truth.emplace_back(absl::StrCat(ground_truth.size()), pedestrian.position);
  return ground_truth;
}

// Returns the box around the head, shoulders and both feet.
std::optional<Box> CrowdSimulator::ProjectPedestrian(const Pedestrian& pedestrian,
                                                     const Calibration& camera) {
  const Vector2d forward = (pedestrian.goal - pedestrian.position).normalized();
  const double step = pedestrian.ComputeFootOffset();
  const Vector3d parts[] = {{0.05, 0.05, 1},        {-0.05, 0.05, 1},  {0.08, 0.15, 0.8},
                            {-0.08, 0.15, 0.8},     {step, 0.17, 0.5}, {0.07 - step, 0.06, 0},
                            {-0.04 - step, 0.06, 0}};
  Eigen::AlignedBox2d outline;
  for (const Vector3d& part : parts) {
    for (const double side : {-1.0, 1.0}) {
      const Vector2d offset = side * (part.x() * forward + part.y() * forward.unitOrthogonal());
      const Vector2d point = pedestrian.position + pedestrian.height_m * offset;
      const auto pixel = camera.Project({point.x(), point.y(), pedestrian.height_m * part.z()});
      if (!pixel) return std::nullopt;
      outline.extend(*pixel);
    }
  }
  return Box::FromCentre(outline.center(), outline.sizes());
}

void CrowdSimulator::AddNoisyDetection(Box box, const Camera& camera, double score,
                                       std::vector<Detection>& detections) {
  const Vector2d max_jitter = std::sqrt(3.0) * options_.jitter * box.size;
  for (int axis = 0; axis < 2; ++axis) {
    const double shift = random_.SampleUniform(-max_jitter[axis], max_jitter[axis]);
    box.top_left[axis] += shift;
    box.size[axis] += random_.SampleUniform(-max_jitter[axis], max_jitter[axis]) - shift;
  }
  box = Intersect(box, camera.Bounds());
  if (box.size.minCoeff() > 2) detections.push_back({box, score});
}

std::vector<Detection> CrowdSimulator::Detect(const Camera& camera) {
  const Calibration& calibration = *camera.calibration;
  const auto is_in_view = [&](const std::optional<Box>& box) {
    return box && box->size.maxCoeff() > kMinDetectionPixels &&
           ComputeOverlapRatio(*box, camera.Bounds()) > 0.3;
  };
  std::vector<std::pair<double, Box>> by_distance;
  for (const Pedestrian& pedestrian : pedestrians_) {
    const auto box = ProjectPedestrian(pedestrian, calibration);
    if (!is_in_view(box)) continue;
    by_distance.emplace_back((pedestrian.position - calibration.Position().head<2>()).norm(), *box);
  }
  std::ranges::sort(by_distance, {}, [](const auto& entry) { return entry.first; });

  std::vector<Detection> detections;
  for (size_t i = 0; i < by_distance.size(); ++i) {
    Box box = by_distance[i].second;
    double visible_fraction = 1;
    for (size_t nearer = 0; nearer < i && options_.simulate_occlusion; ++nearer) {
      const Box& occluder = by_distance[nearer].second;
      const Box overlap = Intersect(box, occluder);
      visible_fraction *= 1 - ComputeOverlapRatio(by_distance[i].second, occluder);
      if (overlap.size.x() > 0.8 * box.size.x() &&
          occluder.BottomRight().y() > box.BottomRight().y()) {
        box.size.y() -= std::min(overlap.size.y(), 0.6 * box.size.y());
      }
    }
    if (visible_fraction < 1 - kMaxOccludedFraction ||
        random_.SampleUniform(0, 1) < options_.miss_probability)
      continue;
    AddNoisyDetection(box, camera, random_.SampleUniform(0.6, 1) * (0.6 + 0.4 * visible_fraction),
                      detections);
  }
  for (int generated = 0;
       options_.false_positives_per_image - generated > random_.SampleUniform(0, 1); ++generated) {
    const auto box = ProjectPedestrian(
        {SamplePosition(), {0, 0}, SamplePosition(), random_.SampleUniform(1.2, 2.2)}, calibration);
    if (is_in_view(box))
      AddNoisyDetection(*box, camera, random_.SampleUniform(0.3, 0.7), detections);
  }
  return detections;
}

std::vector<CrowdSimulator::Limb> CrowdSimulator::ComputeLimbs(size_t person) const {
  using enum Material;
  const Pedestrian& pedestrian = pedestrians_[person];
  // Endpoints are (forward, left, up), in body heights.
  std::vector<Limb> limbs = {{{0, 0, 0.82}, {0, 0, 0.88}, 0.028, kSkin, 0.9},
                             {{-0.012, 0, 0.93}, {-0.008, 0, 0.948}, 0.052, kHairAndShoes},
                             {{0.012, 0, 0.9}, {0.012, 0, 0.93}, 0.044, kSkin}};
  for (const double side : {-1.0, 1.0}) {
    const double step = side * pedestrian.ComputeFootOffset();
    const Vector3d hip(0, 0.048 * side, 0.5), knee(0.02 + step / 2, 0.055 * side, 0.28);
    const Vector3d ankle(step, 0.06 * side, 0.04), shoulder(0, 0.105 * side, 0.79);
    const Vector3d elbow(-step / 2, 0.135 * side, 0.63), wrist(0.04 - step, 0.14 * side, 0.49);
    const double light = 0.93 + 0.07 * side;
    limbs.insert(
        limbs.end(),
        {{hip, knee, 0.046, kTrousers, light},
         {knee, ankle, 0.034, kTrousers, light},
         {ankle - Vector3d(0, 0, 0.02), ankle + Vector3d(0.06, 0, -0.02), 0.022, kHairAndShoes},
         {{0, 0.036 * side, 0.58}, {0, 0.048 * side, 0.77}, 0.062, kShirt, light},
         {shoulder, elbow, 0.03, kShirt, 0.85},
         {elbow, wrist, 0.022, kSkin, light}});
  }
  const Eigen::Vector2d forward = (pedestrian.goal - pedestrian.position).normalized();
  const Eigen::Affine3d world_from_body =
      Eigen::Translation3d(pedestrian.position.x(), pedestrian.position.y(), 0) *
      Eigen::AngleAxisd(std::atan2(forward.y(), forward.x()), Vector3d::UnitZ()) *
      Eigen::Scaling(pedestrian.height_m);
  for (Limb& limb : limbs) {
    limb.from = world_from_body * limb.from;
    limb.to = world_from_body * limb.to;
    limb.radius *= pedestrian.height_m;
  }
  return limbs;
}

void CrowdSimulator::DrawPedestrian(size_t person, const Calibration& camera,
                                    cv::Mat& image) const {
  std::vector<Limb> limbs = ComputeLimbs(person);
  std::ranges::stable_sort(limbs, std::greater(), [&](const Limb& limb) {
    return ((limb.from + limb.to) / 2 - camera.Position()).norm();
  });
  for (const Limb& limb : limbs) {
    const auto from = camera.ProjectWithJacobian(limb.from);
    const auto to = camera.Project(limb.to);
    if (!from || !to || std::max(from->pixel.norm(), to->norm()) > 1e4) continue;
    const double thickness = 2 * limb.radius * from->pixels_per_metre;
    cv::line(image, cv::Point2d(from->pixel.x(), from->pixel.y()), cv::Point2d(to->x(), to->y()),
             GetMaterialColour(limb.material, person) * limb.shade,
             static_cast<int>(std::clamp(thickness, 1.0, 1e3)), cv::LINE_AA);
  }
}

cv::Mat CrowdSimulator::DrawImage(const Camera& camera) const {
  cv::Mat image(camera.height, camera.width, CV_8UC3);
  for (int row = 0; row < image.rows; ++row) {
    image.row(row) = cv::Scalar(150, 158, 160) * (1.15 - 0.3 * row / image.rows);
  }
  std::vector<size_t> far_to_near(pedestrians_.size());
  std::ranges::iota(far_to_near, 0);
  std::ranges::stable_sort(far_to_near, std::greater(), [&](size_t i) {
    return (pedestrians_[i].position - camera.calibration->Position().head<2>()).norm();
  });
  for (const size_t i : far_to_near) DrawPedestrian(i, *camera.calibration, image);
  cv::GaussianBlur(image, image, {3, 3}, 0.7);
  return image;
}

}  // namespace epipole::synth
