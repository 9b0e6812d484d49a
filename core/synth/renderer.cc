#include "core/synth/renderer.h"

#include <algorithm>
#include <numeric>
#include <opencv2/imgproc.hpp>

namespace epipole::synth {
namespace {

using Eigen::Vector2d;
using Eigen::Vector3d;

constexpr double kMinVisibleFraction = 0.7;
constexpr double kMaxHiddenFraction = 0.1;

Vector3d ToEigen(const cv::Vec3f& v) { return {v[0], v[1], v[2]}; }

cv::Vec3b ToPixel(const Colour& colour) { return cv::Vec3d(colour[2], colour[1], colour[0]) * 255; }

// Returns the distance along `ray` to a vertical cylinder: `side` is -1 for entry, +1 for exit.
double IntersectCylinder(const Vector3d& origin, const Vector3d& ray, const Vector2d& centre,
                         double radius, double side) {
  const Vector2d offset = origin.head<2>() - centre;
  const double a = ray.head<2>().squaredNorm();
  const double b = offset.dot(ray.head<2>());
  return (-b + side * std::sqrt(b * b - a * (offset.squaredNorm() - radius * radius))) / a;
}

std::pair<double, Colour> TraceStaticScene(const Vector3d& origin, const Vector3d& ray,
                                           const World& world) {
  double depth = IntersectCylinder(origin, ray, Vector2d::Zero(), world.room_radius, 1);
  const Texture* texture = &world.wall;
  double light = 1;
  if (const double to_floor = -origin.z() / ray.z(); to_floor > 0 && !(to_floor > depth)) {
    depth = to_floor;
    texture = &world.floor;
  }
  for (const auto& [centre, radius, height, pillar_texture] : world.pillars) {
    const double to_side = IntersectCylinder(origin, ray, centre, radius, -1);
    const double to_top = (height - origin.z()) / ray.z();
    const Vector3d side = origin + to_side * ray;
    if (to_side > 0 && to_side < depth && side.z() < height) {
      const Vector2d normal = (side.head<2>() - centre) / radius;
      std::tie(depth, texture, light) =
          std::tuple(to_side, &pillar_texture, world.ComputeLighting({normal.x(), normal.y(), 0}));
    } else if (to_top > 0 && to_top < depth &&
               ((origin + to_top * ray).head<2>() - centre).norm() < radius) {
      std::tie(depth, texture, light) = std::tuple(to_top, &pillar_texture, 1);
    }
  }
  return {depth,
          std::isfinite(depth) ? Colour((*texture)(origin + depth * ray) * light) : Colour::Zero()};
}

// Returns the image pixels that `outline` overlaps.
cv::Rect ComputePixelRect(const Eigen::AlignedBox2d& outline, const Camera& camera) {
  if (outline.isEmpty()) return {};
  const auto clipped = [&](const Eigen::Array2d& point) {
    const Eigen::Array2i pixel = point.max(0).min(camera.Bounds().size.array()).cast<int>();
    return cv::Point(pixel.x(), pixel.y());
  };
  return {clipped(outline.min().array() - 0.5), clipped(outline.max().array() + 2.5)};
}

template <typename Visit>
void ForEachPixel(const cv::Rect& pixels, const Visit& visit) {
  for (int y = pixels.y; y < pixels.br().y; ++y) {
    for (int x = pixels.x; x < pixels.br().x; ++x) visit(y, x);
  }
}

template <typename GetPosition>
std::vector<size_t> SortFarToNear(size_t count, const Calibration& camera,
                                  const GetPosition& get_position) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return (get_position(i) - camera.Position()).norm(); });
  return order;
}

}  // namespace

Renderer::Renderer(Rig rig, World world) : rig_(std::move(rig)), world_(std::move(world)) {
  for (const Camera& camera : rig_.cameras) backgrounds_.push_back(TraceBackground(camera));
}

Renderer::StaticBackground Renderer::TraceBackground(const Camera& camera) const {
  // Undistortion is slow but smooth, so it is computed on a coarse grid with a one-cell border.
  constexpr int kCell = 16;
  cv::Mat_<cv::Vec3f> coarse(camera.height / kCell + 3, camera.width / kCell + 3);
  ForEachPixel({{}, coarse.size()}, [&](int y, int x) {
    const Vector2d pixel = (Eigen::Array2d(x, y) - 0.5) * kCell - 0.5;
    const Vector3d ray = camera.calibration->BackProject(pixel).value_or(Vector3d::UnitZ());
    coarse(y, x) = cv::Vec3d(ray.x(), ray.y(), ray.z());
  });
  cv::Mat fine;
  cv::resize(coarse, fine, {}, kCell, kCell);

  const cv::Size size(camera.width, camera.height);
  StaticBackground background{fine(cv::Rect({kCell, kCell}, size)),
                              {cv::Mat_<cv::Vec3b>(size), cv::Mat_<float>(size)}};
  FrameBuffer& buffer = background.buffer;
  const Vector3d origin = camera.calibration->Position();
  ForEachPixel({{}, size}, [&](int y, int x) {
    background.rays(y, x) = cv::normalize(background.rays(y, x));
    const auto [depth, colour] = TraceStaticScene(origin, ToEigen(background.rays(y, x)), world_);
    buffer.depth(y, x) = static_cast<float>(depth);
    buffer.image(y, x) = ToPixel(colour);
  });
  cv::GaussianBlur(buffer.image, buffer.image, {3, 3}, 0.6);
  DrawPrimitives(camera, background.rays, world_.static_objects, buffer);
  return background;
}

void Renderer::DrawShadow(size_t view, const Pose& pose, FrameBuffer& buffer) const {
  const Camera& camera = rig_.cameras[view];
  const Vector3d origin = camera.calibration->Position();
  const Vector3d foot(pose.position.x(), pose.position.y(), 0);
  const double radius = 1.3 * pose.radius;
  const ProjectedPrimitive shadow_bounds(
      {Primitive::Shape::kSphere, Eigen::Translation3d(foot) * Eigen::Scaling(radius)},
      *camera.calibration);
  ForEachPixel(ComputePixelRect(shadow_bounds.outline(), camera), [&](int y, int x) {
    const Vector3d point = origin + ToEigen(backgrounds_[view].rays(y, x)) * buffer.depth(y, x);
    const double falloff = std::max(0.0, 1 - (point - foot).squaredNorm() / (radius * radius));
    buffer.image(y, x) *= 1 - 0.45 * falloff / (1 + std::abs(pose.position.z()));
  });
}

Renderer::Silhouette Renderer::DrawPrimitives(const Camera& camera, const cv::Mat_<cv::Vec3f>& rays,
                                              const std::vector<Primitive>& primitives,
                                              FrameBuffer& buffer) const {
  std::vector<ProjectedPrimitive> projected;
  Eigen::AlignedBox2d outline;
  for (const Primitive& primitive : primitives)
    outline.extend(projected.emplace_back(primitive, *camera.calibration).outline());
  if (outline.isEmpty()) return {};
  Silhouette silhouette{Box::FromCentre(outline.center(), outline.sizes()),
                        ComputePixelRect(outline, camera)};
  silhouette.depth = cv::Mat_<float>(silhouette.roi.size(), INFINITY);
  const auto centre = [&](size_t i) {
    return Vector3d(primitives[i].world_from_primitive.translation());
  };
  for (const size_t i : SortFarToNear(primitives.size(), *camera.calibration, centre)) {
    ForEachPixel(ComputePixelRect(projected[i].outline(), camera), [&](int y, int x) {
      const auto hit = projected[i].Trace(ToEigen(rays(y, x)));
      if (!hit) return;
      const auto depth = static_cast<float>(hit->depth);
      float& nearest = silhouette.depth(y - silhouette.roi.y, x - silhouette.roi.x);
      if (hit->coverage > 0.5) nearest = std::min(nearest, depth);
      if (depth > buffer.depth(y, x)) return;
      const Colour colour = primitives[i].texture(hit->point) * world_.ComputeLighting(hit->normal);
      buffer.image(y, x) =
          buffer.image(y, x) * (1 - hit->coverage) + ToPixel(colour) * hit->coverage;
      if (hit->coverage > 0.5) buffer.depth(y, x) = depth;
    });
  }
  return silhouette;
}

Rendering Renderer::Render(double time_s) const {
  std::vector<Pose> poses;
  poses.reserve(world_.balls.size() + world_.bodies.size());
  for (const Ball& ball : world_.balls) poses.push_back(ball.ComputePose(time_s));
  for (const Body& body : world_.bodies) poses.push_back(body.get_pose(time_s));
  Rendering rendering;
  for (const Pose& pose : poses) rendering.labels.push_back({pose.position});
  rendering.visible_fractions.resize(poses.size());

  for (size_t view = 0; view < rig_.cameras.size(); ++view) {
    const Camera& camera = rig_.cameras[view];
    const auto& [rays, static_buffer] = backgrounds_[view];
    FrameBuffer buffer{static_buffer.image.clone(), static_buffer.depth.clone()};
    for (const Pose& pose : poses) DrawShadow(view, pose, buffer);
    std::vector<Silhouette> silhouettes(poses.size());
    const auto position = [&](size_t i) { return poses[i].position; };
    for (const size_t i : SortFarToNear(poses.size(), *camera.calibration, position)) {
      silhouettes[i] = DrawPrimitives(camera, rays, poses[i].primitives, buffer);
    }
    for (size_t i = 0; i < poses.size(); ++i) {
      const auto& [box, roi, depth] = silhouettes[i];
      double visible_fraction = 0;
      if (!roi.empty()) {
        visible_fraction = ComputeOverlapRatio(box, camera.Bounds()) *
                           cv::countNonZero(depth == buffer.depth(roi)) /
                           std::max(1, cv::countNonZero(depth < FLT_MAX));
      }
      ViewLabel& label = rendering.labels[i].views.emplace_back(Intersect(box, camera.Bounds()));
      if (visible_fraction > kMinVisibleFraction || visible_fraction < kMaxHiddenFraction)
        label.visible = visible_fraction > kMinVisibleFraction;
      rendering.visible_fractions[i].push_back(visible_fraction);
    }
    rendering.images.push_back(buffer.image);
  }
  return rendering;
}

TargetBoxes Renderer::GetInitialBoxes(const Rendering& rendering, size_t ball_index) const {
  TargetBoxes initial{world_.balls[ball_index].id};
  for (size_t view = 0; view < rig_.cameras.size(); ++view) {
    const ViewLabel& label = rendering.labels[ball_index].views[view];
    if (label.visible.value_or(false)) initial.boxes.emplace_back(rig_.cameras[view].id, label.box);
  }
  return initial;
}

}  // namespace epipole::synth
