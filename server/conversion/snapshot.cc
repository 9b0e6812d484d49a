#include "server/conversion/snapshot.h"

#include <set>

#include "core/base/limits.h"
#include "core/tracking/state.h"
#include "epipole/v1/state.pb.h"
#include "server/conversion/health_snapshot.h"
#include "server/conversion/parse.h"
#include "server/conversion/result.h"
#include "server/conversion/rig.h"

namespace epipole::conversion {
namespace {

constexpr uint32_t kFormatVersion = 1;
constexpr int kColourDescriptorBytes = sizeof(ColourDescriptor::colours);
constexpr int kMaxQueryMemorySize = 1024;

void WriteState(const std::vector<float>& values, google::protobuf::RepeatedField<float>* out) {
  out->Assign(values.begin(), values.end());
}

std::vector<float> ReadState(const google::protobuf::RepeatedField<float>& in) {
  return {in.begin(), in.end()};
}

void WriteState(const AppearanceDescriptor& descriptor, v1::AppearanceDescriptorState* out) {
  WriteState(descriptor.colours, out->mutable_colours());
  WriteState(descriptor.embedding, out->mutable_embedding());
}

AppearanceDescriptor ReadState(const v1::AppearanceDescriptorState& in) {
  return {ReadState(in.colours()), ReadState(in.embedding())};
}

void WriteState(const TemplateImage& image, v1::TemplateImageState* out) {
  out->set_side(image.side);
  out->set_rgb(*image.rgb);
  WriteMatrix(image.region_size_px, out->mutable_region_size_px());
  WriteMatrix(Eigen::Vector4f(image.target_box.data()), out->mutable_target());
}

TemplateImage ReadState(const v1::TemplateImageState& in, const FieldChecker& fields) {
  TemplateImage image{fields.Check("side", in.side(), {1, TemplateImage::kMaxSide}),
                      std::make_shared<std::string>(in.rgb())};
  const int side = std::clamp(in.side(), 1, TemplateImage::kMaxSide);
  fields.CheckSize("rgb", std::ssize(in.rgb()), 3 * side * side);
  fields.ReadMatrix("region_size_px", in.region_size_px(), {1, kMaxMagnitude},
                    image.region_size_px);
  constexpr double kMaxEdge = 16;
  Eigen::Vector4d edges;
  fields.ReadMatrix("target", in.target(), {-kMaxEdge, kMaxEdge}, edges);
  for (const int i : {2, 3}) fields.Check("target", edges[i], {edges[i - 2], kMaxEdge}, i);
  Eigen::Vector4f::Map(image.target_box.data()) = edges.cast<float>();
  return image;
}

void WriteState(const ViewTrack& view, v1::ViewState* out) {
  WriteState(view.reference_descriptor, out->mutable_reference_descriptor());
  WriteState(view.recent_descriptor, out->mutable_recent_descriptor());
  WriteMissCounter(view.misses, out->mutable_miss_counter());
  WriteMatrix(view.margins, out->mutable_margins());
  WriteMatrix(view.velocity_px_s, out->mutable_velocity_px_s());
  WriteMatrix(view.extent_m, out->mutable_extent_m());
  WriteMatrix(view.mean_extent_m, out->mutable_mean_extent_m());
  WriteMatrix(view.offset, out->mutable_offset());
  *out->mutable_box() = ToProto(view.box);
  out->set_confirmation_steps_left(view.confirmation_steps_left);
  out->set_steps_since_inference(view.steps_since_inference);
  out->set_score(view.score);
  if (!view.HasTemplate()) return;
  WriteState(view.memory.reference->GetValues(), out->mutable_reference_token());
  WriteState(view.memory.temporal->GetValues(), out->mutable_temporal_token());
  WriteState(view.template_image, out->mutable_template_image());
}

models::TemplateMemory ReadMemory(const v1::ViewState& in) {
  const auto read = [&](const google::protobuf::RepeatedField<float>& values) {
    const bool is_set = !in.reference_token().empty() || !values.empty();
    return is_set ? std::make_shared<nn::DeviceArray>(ReadState(values)) : nullptr;
  };
  return {read(in.reference_token()), read(in.temporal_token())};
}

ViewTrack ReadState(const v1::ViewState& in, const Camera& camera, const FieldChecker& fields) {
  ViewTrack view{.memory = ReadMemory(in),
                 .reference_descriptor = ReadState(in.reference_descriptor()),
                 .recent_descriptor = ReadState(in.recent_descriptor()),
                 .box = FromProto(in.box()),
                 .confirmation_steps_left = in.confirmation_steps_left()};
  fields.Check("box.x", in.box().x(), kSigned);
  fields.Check("box.y", in.box().y(), kSigned);
  fields.Check("box.width", in.box().width(), kNonNegative);
  fields.Check("box.height", in.box().height(), kNonNegative);
  view.steps_since_inference =
      fields.Check("steps_since_inference", in.steps_since_inference(), kNonNegative);
  view.score = fields.Check("score", in.score(), {0, 1});
  view.misses = ReadMissCounter(in.miss_counter(), fields);
  fields.ReadMatrix("margins", in.margins(), {-0.5, 0.5}, view.margins);
  fields.ReadMatrix("velocity_px_s", in.velocity_px_s(), kSigned, view.velocity_px_s);
  fields.ReadMatrix("extent_m", in.extent_m(), kNonNegative, view.extent_m);
  fields.ReadMatrix("mean_extent_m", in.mean_extent_m(), kNonNegative, view.mean_extent_m);
  fields.ReadMatrix("offset", in.offset(), {-1, 1}, view.offset);
  if (!view.HasTemplate()) return view;
  view.template_image = ReadState(in.template_image(), fields.Enter("template_image"));
  if (camera.width == 0) {
    fields.Reject("reference_token", "is set; expected none, since its camera's width is 0");
  }
  return view;
}

void WriteState(const Target& target, v1::TargetState* out) {
  out->set_id(target.id);
  out->set_age_steps(target.age_steps);
  WriteMissCounter(target.misses, out->mutable_miss_counter());
  for (const ViewTrack& view : target.views) WriteState(view, out->add_views());
  if (!target.motion) return;
  v1::FilterState& motion = *out->mutable_motion();
  WriteMatrix(target.motion->state, motion.mutable_state());
  WriteMatrix(target.motion->covariance, motion.mutable_covariance());
  WriteMatrix(target.motion->process_noise, motion.mutable_process_noise());
  motion.set_size_m(target.motion->size_m);
}

ConstantVelocityFilter ReadState(const v1::FilterState& in, const FieldChecker& fields) {
  constexpr double kMaxVariance = kMaxMagnitude * kMaxMagnitude;
  ConstantVelocityFilter filter{.size_m = fields.Check("size_m", in.size_m(), kPositive)};
  fields.ReadMatrix("state", in.state(), kSigned, filter.state);
  fields.ReadCovariance(in.covariance(), {std::numeric_limits<double>::denorm_min(), kMaxVariance},
                        filter.covariance);
  fields.ReadMatrix("process_noise", in.process_noise(), {-kMaxVariance, kMaxVariance},
                    filter.process_noise);
  return filter;
}

Target ReadState(const v1::TargetState& in, const Rig& rig, const FieldChecker& fields) {
  fields.AddStatus("id", ValidateId("target", in.id()));
  Target target{.id = in.id(),
                .age_steps = fields.Check("age_steps", in.age_steps(), kNonNegative)};
  target.misses = ReadMissCounter(in.miss_counter(), fields);
  if (in.has_motion()) target.motion = ReadState(in.motion(), fields.Enter("motion"));
  if (!fields.CheckSize("views", in.views_size(), std::ssize(rig.cameras))) return target;
  for (int i = 0; i < in.views_size(); ++i) {
    target.views.push_back(ReadState(in.views(i), rig.cameras[i], fields.Enter("views", i)));
  }
  return target;
}

void WriteState(const GroundTrack& track, v1::GroundTrackState* out) {
  out->set_id(track.id);
  WriteMatrix(track.state, out->mutable_state());
  WriteMatrix(track.covariance, out->mutable_covariance());
  out->set_process_noise(track.process_noise);
  out->set_height(track.height_m);
  out->set_height_variance(track.height_variance);
  out->set_existence(track.existence);
  WriteMissCounter(track.misses, out->mutable_miss_counter());
  out->set_visible_camera_mask(track.visible_camera_mask.to_ulong());
  CameraMask mask;
  for (size_t camera = 0; camera < mask.size(); ++camera) {
    const auto& descriptor = track.colour_descriptors[camera];
    mask[camera] = descriptor.has_value();
    if (descriptor) out->mutable_colour_descriptors()->append_range(descriptor->colours);
  }
  out->set_descriptor_camera_mask(mask.to_ulong());
  if (!track.query) return;
  out->mutable_query_point()->Assign(track.query->point.begin(), track.query->point.end());
  WriteState(track.query->memory, out->mutable_memory());
}

GroundTrack ReadState(const v1::GroundTrackState& in, const FieldChecker& fields) {
  GroundTrack track{
      .id = in.id(),
      .process_noise = fields.Check("process_noise", in.process_noise(), kPositive),
      .height_m = fields.Check("height", in.height(), kPositive),
      .height_variance = fields.Check("height_variance", in.height_variance(), kPositive),
      .existence = fields.Check("existence", in.existence(), kSigned),
      .misses = ReadMissCounter(in.miss_counter(), fields),
      .visible_camera_mask = in.visible_camera_mask()};
  fields.ReadMatrix("state", in.state(), kSigned, track.state);
  fields.ReadCovariance(in.covariance(), kPositive, track.covariance);
  const CameraMask mask = in.descriptor_camera_mask();
  if (!fields.CheckSize("colour_descriptors", std::ssize(in.colour_descriptors()),
                        static_cast<int64_t>(mask.count()) * kColourDescriptorBytes)) {
    return track;
  }
  for (size_t camera = 0, offset = 0; camera < mask.size(); ++camera) {
    if (!mask[camera]) continue;
    std::copy_n(&in.colour_descriptors()[offset], kColourDescriptorBytes,
                track.colour_descriptors[camera].emplace().colours.begin());
    offset += kColourDescriptorBytes;
  }
  if (in.query_point().empty() || !fields.CheckSize("query_point", in.query_point_size(), 2) ||
      !fields.CheckMaxSize("memory", in.memory_size(), kMaxQueryMemorySize)) {
    return track;
  }
  constexpr ValueRange kQueryRange = {-1e6, 1e6};
  for (const int i : {0, 1}) fields.Check("query_point", in.query_point(i), kQueryRange, i);
  for (int i = 0; i < in.memory_size(); ++i) fields.Check("memory", in.memory(i), kQueryRange, i);
  track.query = {{in.query_point(0), in.query_point(1)}, ReadState(in.memory())};
  return track;
}

CameraState ReadState(const v1::CameraState& in, const FieldChecker& fields) {
  constexpr double kMaxShiftM = CameraBias::kMaxShiftM;
  CameraState camera{{.residual_sigma_m =
                          fields.Check("residual_sigma_m", in.residual_sigma_m(), {0, kMaxShiftM})},
                     fields.Check("implausible_height_count", in.implausible_height_count(),
                                  {0, CameraState::kMaxImplausibleHeightCount})};
  fields.ReadMatrix("shift", in.shift(), {-kMaxShiftM, kMaxShiftM}, camera.bias.shift);
  return camera;
}

void WriteState(const MotState& state, const Rig& rig, v1::MotState* out) {
  *out->mutable_area() = ToProto(state.area);
  out->set_has_explicit_area(state.has_explicit_area);
  out->set_last_id(state.last_id);
  out->set_steps(state.step_count);
  for (const auto& [bias, implausible_height_count] :
       std::span(state.cameras).first(rig.cameras.size())) {
    v1::CameraState& camera = *out->add_cameras();
    WriteMatrix(bias.shift, camera.mutable_shift());
    camera.set_residual_sigma_m(bias.residual_sigma_m);
    camera.set_implausible_height_count(implausible_height_count);
  }
  for (const GroundTrack& track : state.tracks) WriteState(track, out->add_people());
}

MotState ReadState(const v1::MotState& in, const Rig& rig, const FieldChecker& fields) {
  MotState state{.area = FromProto(in.area()),
                 .has_explicit_area = in.has_explicit_area(),
                 .last_id = fields.Check("last_id", in.last_id(), kNonNegative),
                 .step_count = fields.Check("steps", in.steps(), kNonNegative)};
  fields.AddStatus("area", Validate(state.area));
  if (!fields.CheckSize("cameras", in.cameras_size(), std::ssize(rig.cameras)) ||
      !fields.CheckMaxSize("people", in.people_size(), kMaxPeople)) {
    return state;
  }
  for (int i = 0; i < in.cameras_size(); ++i) {
    state.cameras[i] = ReadState(in.cameras(i), fields.Enter("cameras", i));
  }
  std::set<int64_t> ids;
  for (int i = 0; i < in.people_size(); ++i) {
    const FieldChecker track_fields = fields.Enter("people", i);
    const int64_t id =
        track_fields.Check("id", in.people(i).id(), {0, static_cast<double>(state.last_id)});
    if (id > 0 && !ids.insert(id).second) {
      track_fields.Reject("id", absl::StrCat("is ", id, "; expected a unique id"));
    }
    state.tracks.push_back(ReadState(in.people(i), track_fields));
  }
  return state;
}

SotState ReadSotState(const v1::SessionState& in, const Rig& rig, const FieldChecker& fields) {
  SotState state{in.consensus(), in.ground_scores(),
                 fields.Check("views_per_step", in.views_per_step(), {0, kMaxCameras})};
  if (!fields.CheckMaxSize("targets", in.targets_size(), in.has_mot() ? 0 : kMaxTargets)) {
    return state;
  }
  std::set<std::string> ids;
  for (int i = 0; i < in.targets_size(); ++i) {
    const FieldChecker target_fields = fields.Enter("targets", i);
    const Target& target = state.targets.emplace_back(ReadState(in.targets(i), rig, target_fields));
    if (!ids.insert(target.id).second) {
      target_fields.Reject("id", absl::StrCat("is '", target.id, "'; expected a unique id"));
    }
  }
  return state;
}

}  // namespace

std::generator<std::string> SerialiseSnapshotParts(SnapshotMetadata metadata,
                                                   const SessionState& state) {
  std::vector<const nn::DeviceArray*> memories;
  for (const Target& target : state.GetTargets()) {
    for (const ViewTrack& view : target.views) memories.push_back(view.memory.temporal.get());
  }
  nn::DeviceArray::Download(memories);

  // Format 1 stores the default SotState beside a MotState.
  const SotState default_sot;
  const auto* mot = std::get_if<MotState>(&state.tracks);
  const SotState& sot = mot ? default_sot : state.sot();
  // The parts are in order of field number, so they concatenate to the bytes of one message.
  v1::SessionState proto;
  proto.set_format_version(kFormatVersion);
  proto.set_model(metadata.model);
  *proto.mutable_rig() = ToProto(state.rig);
  proto.set_consensus(sot.consensus);
  co_yield proto.SerializeAsString();
  for (const Target& target : sot.targets) {
    proto.Clear();
    WriteState(target, proto.add_targets());
    co_yield proto.SerializeAsString();
  }
  proto.Clear();
  proto.set_model_digest(metadata.model_digest);
  proto.mutable_counts()->set_tracked(metadata.counts.tracked);
  proto.mutable_counts()->set_skipped(metadata.counts.skipped);
  proto.mutable_counts()->set_rejected(metadata.counts.rejected);
  proto.set_ground_scores(sot.return_bev_heatmap);
  proto.set_views_per_step(sot.views_per_step);
  if (state.lifecycle != TrackLifecycle()) *proto.mutable_lifecycle() = ToProto(state.lifecycle);
  if (mot) WriteState(*mot, state.rig, proto.mutable_mot());
  WriteHealthStates(state, proto);
  if (state.clock) {
    proto.mutable_clock()->set_frame(state.clock->frame);
    proto.mutable_clock()->set_time_s(state.clock->time_s);
    proto.mutable_clock()->set_step_s(state.clock->step_s);
    proto.mutable_clock()->set_pending_jump_s(state.clock->pending_jump_s);
    proto.mutable_clock()->set_slow_step_count(state.clock->slow_step_count);
  }
  co_yield proto.SerializeAsString();
}

std::string SerialiseSnapshot(const SnapshotMetadata& metadata, const SessionState& state) {
  std::string bytes;
  for (const std::string& part : SerialiseSnapshotParts(metadata, state)) bytes += part;
  return bytes;
}

absl::StatusOr<Snapshot> ParseSnapshot(std::string_view bytes) {
  v1::SessionState proto;
  RETURN_IF_ERROR(Parse(bytes, proto));
  if (proto.format_version() == 0) return InvalidArgument("it is corrupt: format_version is 0");
  if (proto.format_version() > kFormatVersion) {
    return InvalidArgument("format_version is ", proto.format_version(), "; expected at most ",
                           kFormatVersion, ", so upgrade the server");
  }
  absl::Status status;
  const FieldChecker fields(status);
  fields.AddStatus("model", ValidateId("model", proto.model()));
  const v1::CountState& counts = proto.counts();
  Snapshot snapshot{{proto.model(),
                     proto.model_digest(),
                     {fields.Check("counts.tracked", counts.tracked(), kNonNegative),
                      fields.Check("counts.skipped", counts.skipped(), kNonNegative),
                      fields.Check("counts.rejected", counts.rejected(), kNonNegative)}}};
  SessionState& state = snapshot.state;
  ASSIGN_OR_RETURN(state.rig, AnnotateStatus("rig", FromProto(proto.rig())));
  ReadHealthStates(proto, fields, state);
  RETURN_IF_ERROR(status);
  state.tracks = ReadSotState(proto, state.rig, fields);
  if (proto.has_mot()) state.tracks = ReadState(proto.mot(), state.rig, fields.Enter("mot"));
  state.lifecycle = FromProto(proto.lifecycle());
  fields.AddStatus("lifecycle", Validate(state.lifecycle));
  if (proto.has_clock()) {
    const v1::ClockState& clock = proto.clock();
    state.clock = {fields.Check("clock.frame", clock.frame(), {0, kMaxFinite}),
                   fields.Check("clock.time_s", clock.time_s(), {-kMaxFinite, kMaxFinite}),
                   fields.Check("clock.step_s", clock.step_s(), {1e-6, kMaxMagnitude}),
                   fields.Check("clock.pending_jump_s", clock.pending_jump_s(), kSigned),
                   fields.Check("clock.slow_step_count", clock.slow_step_count(),
                                {0, SessionState::Clock::kMaxSlowSteps})};
  }
  RETURN_IF_ERROR(status);
  return snapshot;
}

}  // namespace epipole::conversion
