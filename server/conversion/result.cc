#include "server/conversion/result.h"

#include "server/conversion/matrix_fields.h"
#include "server/conversion/rig.h"

namespace epipole::conversion {
namespace {

// The enums list their values in the same order, after the protobuf enum's UNSPECIFIED.
static_assert(static_cast<int>(Visibility::kNoFrame) + 1 == v1::VISIBILITY_NO_FRAME);
static_assert(static_cast<int>(TrackStatus::kLost) + 1 == v1::TRACK_STATUS_LOST);

template <typename To, typename From>
To ConvertEnum(From value, int offset) {
  return static_cast<To>(static_cast<int>(value) + offset);
}

void SetVector(const Eigen::Vector3d& vector, v1::Vector3* proto) {
  proto->set_x(vector.x());
  proto->set_y(vector.y());
  proto->set_z(vector.z());
}

Eigen::Vector3d ReadVector(const v1::Vector3& proto) { return {proto.x(), proto.y(), proto.z()}; }

void SetGroundScores(const BevHeatmap& ground, v1::GroundScores* proto) {
  SetVector(ground.first_cell, proto->mutable_first_cell());
  SetVector(ground.column_step, proto->mutable_column_step());
  SetVector(ground.row_step, proto->mutable_row_step());
  proto->set_side(ground.side);
  proto->mutable_scores()->assign(ground.scores.begin(), ground.scores.end());
}

std::optional<BevHeatmap> ReadGroundScores(const v1::GroundScores& proto) {
  if (proto.side() <= 0 || std::ssize(proto.scores()) != int64_t{proto.side()} * proto.side()) {
    return std::nullopt;
  }
  return BevHeatmap{ReadVector(proto.first_cell()),
                    ReadVector(proto.column_step()),
                    ReadVector(proto.row_step()),
                    proto.side(),
                    {proto.scores().begin(), proto.scores().end()}};
}

void SetHealth(const CameraHealth& health, v1::CameraHealth* proto) {
  if (health.reprojection_error_px) proto->set_reprojection_error_px(*health.reprojection_error_px);
  if (health.skew_s) proto->set_skew_s(*health.skew_s);
  if (health.lag_s) proto->set_lag_s(*health.lag_s);
  proto->set_left_out(health.excluded);
}

std::optional<double> MakeOptionalIf(bool is_set, double value) {
  return is_set ? std::optional(value) : std::nullopt;
}

CameraHealth ReadCameraHealth(const v1::CameraHealth& proto) {
  return {MakeOptionalIf(proto.has_reprojection_error_px(), proto.reprojection_error_px()),
          MakeOptionalIf(proto.has_skew_s(), proto.skew_s()),
          MakeOptionalIf(proto.has_lag_s(), proto.lag_s()), proto.left_out()};
}

}  // namespace

v1::FrameResult ToProto(const StepResult& result) {
  v1::FrameResult proto;
  proto.set_frame(result.frame);
  proto.set_time_us(std::llround(result.time_s * 1e6));
  proto.set_views_per_step(result.views_per_step);
  proto.mutable_warnings()->Assign(result.warnings.begin(), result.warnings.end());
  for (const TargetResult& target : result.targets) {
    v1::TargetResult& out = *proto.add_targets();
    out.set_id(target.id);
    out.set_status(ConvertEnum<v1::TrackStatus>(target.status, 1));
    for (const ViewResult& view : target.views) {
      v1::ViewResult& view_proto = *out.add_views();
      view_proto.set_camera(view.camera);
      view_proto.set_visibility(ConvertEnum<v1::Visibility>(view.visibility, 1));
      view_proto.set_score(view.score);
      view_proto.set_inferred(view.inferred);
      if (view.box) *view_proto.mutable_box() = ToProto(*view.box);
    }
    if (target.bev_heatmap) SetGroundScores(*target.bev_heatmap, out.mutable_ground_scores());
    if (!target.world) continue;
    v1::WorldState& world = *out.mutable_world();
    SetVector(target.world->position, world.mutable_position());
    SetVector(target.world->velocity, world.mutable_velocity());
    WriteMatrix(target.world->covariance, world.mutable_covariance());
    world.mutable_ground()->set_x(target.world->position.x());
    world.mutable_ground()->set_y(target.world->position.y());
  }
  for (const CameraResult& camera : result.cameras) {
    v1::CameraResult& out = *proto.add_cameras();
    out.set_camera(camera.camera);
    if (camera.skew_s) out.set_skew_s(*camera.skew_s);
    if (!camera.region_hint.IsEmpty()) *out.mutable_region_hint() = ToProto(camera.region_hint);
    SetHealth(camera.health, out.mutable_health());
  }
  return proto;
}

StepResult FromProto(const v1::FrameResult& proto) {
  StepResult result{.frame = proto.frame(),
                    .time_s = static_cast<double>(proto.time_us()) / 1e6,
                    .warnings = {proto.warnings().begin(), proto.warnings().end()},
                    .views_per_step = proto.views_per_step()};
  for (const v1::TargetResult& in : proto.targets()) {
    TargetResult& target =
        result.targets.emplace_back(in.id(), ConvertEnum<TrackStatus>(in.status(), -1));
    for (const v1::ViewResult& view : in.views()) {
      target.views.push_back({view.camera(), ConvertEnum<Visibility>(view.visibility(), -1),
                              view.has_box() ? std::optional(FromProto(view.box())) : std::nullopt,
                              view.score(), view.inferred()});
    }
    target.bev_heatmap = ReadGroundScores(in.ground_scores());
    WorldResult world{ReadVector(in.world().position()), ReadVector(in.world().velocity())};
    if (ReadMatrix(in.world().covariance(), "covariance", world.covariance).ok())
      target.world = world;
  }
  for (const v1::CameraResult& in : proto.cameras()) {
    result.cameras.push_back({in.camera(), MakeOptionalIf(in.has_skew_s(), in.skew_s()),
                              FromProto(in.region_hint()), ReadCameraHealth(in.health())});
  }
  return result;
}

v1::TrackLifecycle ToProto(const TrackLifecycle& lifecycle) {
  v1::TrackLifecycle proto;
  if (lifecycle.max_coasting_s) proto.set_max_coasting_s(*lifecycle.max_coasting_s);
  if (lifecycle.max_track_age_s) proto.set_max_track_age_s(*lifecycle.max_track_age_s);
  if (lifecycle.confirmation_probability)
    proto.set_confirmation_probability(*lifecycle.confirmation_probability);
  return proto;
}

TrackLifecycle FromProto(const v1::TrackLifecycle& proto) {
  TrackLifecycle lifecycle;
  if (proto.has_max_coasting_s()) lifecycle.max_coasting_s = proto.max_coasting_s();
  if (proto.has_max_track_age_s()) lifecycle.max_track_age_s = proto.max_track_age_s();
  if (proto.has_confirmation_probability())
    lifecycle.confirmation_probability = proto.confirmation_probability();
  return lifecycle;
}

}  // namespace epipole::conversion
