#include "core/synth/random_environment.h"

#include <memory>
#include <numbers>
#include <ranges>

#include "core/synth/crowd_simulator.h"

namespace epipole::synth {
namespace {

using Eigen::Vector2d;
using Eigen::Vector3d;

using std::numbers::pi;
constexpr double kFisheyeProbability = 0.15;
constexpr double kMaxCameraRange = 3.3;  // In units of scene_radius_m.
constexpr int kMaxClutterObjects = 16;

Vector2d MakeDirection(double angle) { return {std::cos(angle), std::sin(angle)}; }

Vector3d AppendHeight(const Vector2d& point, double height) {
  return {point.x(), point.y(), height};
}

Eigen::Quaterniond SampleRotation(Random& random) {
  return Eigen::Quaterniond{random.SampleNormal(), random.SampleNormal(), random.SampleNormal(),
                            random.SampleNormal()}
      .normalized();
}

// Generates one to four textured primitives that extend about `radius_m` from their origin.
std::vector<Primitive> GenerateObject(double radius_m, Random& random) {
  std::vector<Primitive> primitives;
  Texture texture;
  for (int64_t i = 0, count = 1 + random.SampleIndex(4); i < count; ++i) {
    if (i == 0 || random.SampleBernoulli(0.5)) texture = SampleTexture(random, 0.6, 1);
    const bool cube = random.SampleBernoulli(0.4);
    const Vector3d axes{random.SampleUniform(0.4, 1), random.SampleUniform(0.4, 1),
                        random.SampleUniform(0.7, 1.2)};
    const Eigen::Quaterniond rotation = SampleRotation(random);
    const Vector3d position =
        (i == 0 ? 0 : 0.6 * radius_m) * (SampleRotation(random) * Vector3d::UnitX());
    const double size = radius_m * (i == 0 ? 1 : 0.6) * (cube ? 0.75 : 1);
    primitives.push_back(
        {cube ? Primitive::Shape::kCube : Primitive::Shape::kSphere,
         Eigen::Translation3d(position) * rotation * Eigen::Scaling(Vector3d(size * axes)),
         texture});
  }
  return primitives;
}

std::vector<Primitive> TransformPrimitives(std::vector<Primitive> primitives,
                                           const Eigen::Affine3d& transform) {
  for (Primitive& primitive : primitives)
    primitive.world_from_primitive = transform * primitive.world_from_primitive;
  return primitives;
}

void RandomiseLens(Calibration& camera, Random& random) {
  if (random.SampleBernoulli(kFisheyeProbability)) {
    camera.lens = *Lens::Create(LensModel::kFisheye, std::array{random.SampleSymmetric(0.04)});
    camera.intrinsics.topLeftCorner<2, 2>() *= 0.75;
  } else {
    const double k1 = random.SampleUniform(-0.2, 0.05);
    camera.lens = *Lens::Create(LensModel::kPinhole,
                                std::array{k1, 0.8 * k1 * k1, random.SampleSymmetric(0.002),
                                           random.SampleSymmetric(0.002)});
  }
  for (const int axis : {0, 1}) camera.intrinsics(axis, 2) *= 1 + random.SampleSymmetric(0.03);
  const Eigen::Matrix3d roll =
      Eigen::AngleAxisd(random.SampleSymmetric(0.1), Vector3d::UnitZ()).matrix();
  camera.rotation = roll * camera.rotation;
  camera.translation = roll * camera.translation;
}

void AddOccluder(const EnvironmentOptions& options, const Vector3d& camera, Random& random,
                 World& world) {
  const double angle = std::atan2(camera.y(), camera.x()) + random.SampleSymmetric(0.5);
  const Vector2d position =
      options.scene_radius_m * random.SampleUniform(0.9, 1.3) * MakeDirection(angle);
  const double height = random.SampleUniform(1.2, 2.6);
  const double radius = random.SampleUniform(0.15, 0.4);
  const Texture texture = SampleTexture(random, 0.4, 0.7);
  if (random.SampleBernoulli(0.5)) {
    world.pillars.push_back({position, radius, height, texture});
    return;
  }
  world.static_objects.push_back(
      {Primitive::Shape::kCube,
       Eigen::Translation3d(AppendHeight(position, height / 2)) *
           Eigen::AngleAxisd(angle + random.SampleSymmetric(0.6), Vector3d::UnitZ()) *
           Eigen::Scaling(0.06, 1.3 * radius, height / 2),
       texture});
}

constexpr double kExitProbability = 0.3;

struct Sinusoid {
  double amplitude, angular_rate, phase;

  static Sinusoid Sample(double amplitude, double min_rate, double max_rate, Random& random) {
    return {amplitude, random.SampleUniform(min_rate, max_rate), random.SampleSymmetric(pi)};
  }
  double operator()(double time_s) const {
    return amplitude * std::sin(angular_rate * time_s + phase);
  }
};

Body MakeMovingBody(std::string id, std::vector<Primitive> primitives, double radius_m,
                    double scene_radius_m, Random& random) {
  std::array<Sinusoid, 4> ground_motion{};
  for (int i = 0; i < 4; ++i) {
    ground_motion[i] = i < 2 ? Sinusoid::Sample(0.75 * scene_radius_m, 0.3, 1, random)
                             : Sinusoid::Sample(0.2 * scene_radius_m, 1, 3, random);
  }
  const Sinusoid bounce =
      Sinusoid::Sample(std::max(0.0, random.SampleUniform(-0.4, 1.1)), 0.5, 3, random);
  // The object exits the scene only near the peak of this sinusoid.
  const Sinusoid exit =
      Sinusoid::Sample(random.SampleBernoulli(kExitProbability) ? 1 : 0, 0.6, 1.1, random);
  const Vector3d exit_direction =
      Eigen::AngleAxisd(random.SampleSymmetric(pi), Vector3d::UnitZ()) * Vector3d::UnitX();
  const Vector3d axis =
      Vector3d{random.SampleNormal(), random.SampleNormal(), random.SampleNormal()}.normalized();
  const double spin = random.SampleSymmetric(1.5);
  return {std::move(id), [=, primitives = std::move(primitives)](double t) {
            const double exit_fraction = std::pow(std::max(0.0, exit(t)), 4);
            const Vector3d position = Vector3d(ground_motion[0](t) + ground_motion[2](t),
                                               ground_motion[1](t) + ground_motion[3](t),
                                               1.1 * radius_m + std::abs(bounce(t))) +
                                      1.5 * scene_radius_m * exit_fraction * exit_direction;
            return Pose{position, radius_m,
                        TransformPrimitives(primitives, Eigen::Translation3d(position) *
                                                            Eigen::AngleAxisd(spin * t, axis))};
          }};
}

Primitive MakeLimbPrimitive(const CrowdSimulator::Limb& limb, const Texture& texture) {
  const Vector3d limb_axis = limb.to - limb.from;
  return {Primitive::Shape::kSphere,
          Eigen::Translation3d((limb.from + limb.to) / 2) *
              Eigen::Quaterniond::FromTwoVectors(Vector3d::UnitZ(), limb_axis) *
              Eigen::Scaling(1.15 * limb.radius, 1.15 * limb.radius,
                             limb_axis.norm() / 2 + limb.radius),
          texture};
}

using BodyTextures = std::map<CrowdSimulator::Material, Texture>;

BodyTextures SampleBodyTextures(Random& random) {
  const auto make_solid = [](const Colour& colour) {
    return [=](const Vector3d&) { return colour; };
  };
  using enum CrowdSimulator::Material;
  return {{kSkin, make_solid(Colour(0.9, 0.68, 0.55) * random.SampleUniform(0.35, 1))},
          {kHairAndShoes, make_solid(Colour(0.4, 0.3, 0.2) * random.SampleUniform(0.1, 1))},
          {kShirt, SampleTexture(random, 0.9, 1)},
          {kTrousers, make_solid(0.6 * SampleColour(random, 0.6))}};
}

}  // namespace

Rig GenerateRig(const EnvironmentOptions& options, Random& random) {
  Rig rig{.floor = true};
  const double first_angle = random.SampleSymmetric(pi);
  for (int i = 0; i < options.cameras; ++i) {
    const double angle =
        first_angle + 2 * pi * (i + random.SampleSymmetric(0.25)) / std::max(options.cameras, 3);
    const double distance = options.scene_radius_m * random.SampleUniform(2, kMaxCameraRange);
    const Vector3d position =
        AppendHeight(distance * MakeDirection(angle),
                     options.subject_height_m + distance * random.SampleUniform(0.1, 0.55));
    const Vector3d look_at{options.scene_radius_m * random.SampleSymmetric(0.15),
                           options.scene_radius_m * random.SampleSymmetric(0.15),
                           options.subject_height_m / 2};
    const double focal =
        position.norm() / options.scene_radius_m * random.SampleUniform(0.25, 0.42);
    rig.cameras.push_back(
        MakeLookAtCamera(i, options.width, options.height, focal, position, look_at));
    RandomiseLens(*rig.cameras.back().calibration, random);
  }
  return rig;
}

World GenerateEnvironment(const EnvironmentOptions& options, const Rig& rig, Random& random) {
  World world{.room_radius =
                  options.scene_radius_m * (kMaxCameraRange + random.SampleUniform(0.2, 1.5))};
  world.floor = SampleTexture(random, 0.5, 0.55);
  world.wall = SampleTexture(random, 0.8, 0.6);
  const Vector2d light_azimuth = MakeDirection(random.SampleSymmetric(pi));
  world.light_direction = AppendHeight(light_azimuth, random.SampleUniform(0.3, 3)).normalized();
  world.ambient_light = random.SampleUniform(0.55, 0.85);
  world.direct_light = random.SampleUniform(0.15, 0.5);
  for (int i = 0; i < options.occluders; ++i) {
    AddOccluder(options, rig.cameras[i % options.cameras].calibration->Position(), random, world);
  }
  for (int64_t remaining = random.SampleIndex(kMaxClutterObjects); remaining > 0; --remaining) {
    const double radius = random.SampleUniform(0.1, 0.3);
    const Vector2d heading = MakeDirection(random.SampleSymmetric(pi));
    const Vector2d position =
        options.scene_radius_m * std::sqrt(random.SampleUniform(0.1, 3.5)) * heading;
    const Eigen::Affine3d placement =
        Eigen::Translation3d(AppendHeight(position, radius / 2)) * SampleRotation(random);
    world.static_objects.append_range(
        TransformPrimitives(GenerateObject(radius, random), placement) | std::views::as_rvalue);
  }
  return world;
}

std::vector<Body> GenerateMovingObjects(int count, int distractor_count, double scene_radius_m,
                                        Random& random) {
  std::vector<std::pair<double, std::vector<Primitive>>> shapes;
  std::vector<Body> bodies;
  for (int i = 0; i < count + distractor_count; ++i) {
    if (i < count) {
      const double radius_m = random.SampleUniform(0.13, 0.34);
      shapes.emplace_back(radius_m, GenerateObject(radius_m, random));
    }
    const auto& [radius_m, primitives] = shapes[i % count];
    bodies.push_back(MakeMovingBody(absl::StrCat("object", i + 1), primitives, radius_m,
                                    scene_radius_m, random));
  }
  return bodies;
}

std::vector<Body> GeneratePeople(int count, int distractor_count, double side_m, Random& random) {
  struct SimulationState {
    CrowdSimulator simulator;
    double time_s = 0;
  };
  const auto simulation =
      std::make_shared<SimulationState>(CrowdSimulator({.people = count + distractor_count,
                                                        .side_m = side_m,
                                                        .child_fraction = 0.1,
                                                        .seed = random.SampleSeed()}));
  std::vector<BodyTextures> texture_sets;
  std::vector<Body> bodies;
  for (int i = 0; i < count + distractor_count; ++i) {
    if (i < count) texture_sets.push_back(SampleBodyTextures(random));
    const auto get_pose = [simulation, i, textures = texture_sets[i % count]](double time_s) {
      if (time_s > simulation->time_s)
        simulation->simulator.Advance(time_s - std::exchange(simulation->time_s, time_s));
      const Eigen::Vector2d point = simulation->simulator.GetPosition(i);
      Pose pose{{point.x(), point.y(), 0}, 0.3};
      for (const CrowdSimulator::Limb& limb : simulation->simulator.ComputeLimbs(i))
        pose.primitives.push_back(MakeLimbPrimitive(limb, textures.at(limb.material)));
      return pose;
    };
    bodies.push_back({absl::StrCat("person", i + 1), get_pose});
  }
  return bodies;
}

}  // namespace epipole::synth
