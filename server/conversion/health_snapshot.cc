#include "server/conversion/health_snapshot.h"

#include "core/tracking/health/frame_signature.h"
#include "server/conversion/rig.h"

namespace epipole::conversion {
namespace {

constexpr double kMaxHistoryTimeSeconds = 1000;

template <int Size>
void WriteRunningMean(const RunningMean<Size>& running, RepeatedDouble* out) {
  WriteMatrix(running.mean, out);
  out->Add(running.weight);
}

template <int Size>
void ReadRunningMean(std::string_view name, const RepeatedDouble& in, const FieldChecker& fields,
                     RunningMean<Size>& running) {
  Eigen::Vector<double, Size + 1> values;
  fields.ReadMatrix(name, in, kSigned, values);
  running = {values.template head<Size>(), fields.Check(name, values[Size], {0, 1}, Size)};
}

ValueRange GetIndexRange(size_t count) { return {0, static_cast<double>(count) - 1}; }

CameraFault ReadFault(std::string_view name, int value, CameraFault max,
                      const FieldChecker& fields) {
  return static_cast<CameraFault>(fields.Check(name, value, {0, static_cast<double>(max)}));
}

Box ReadCheckedBox(std::string_view name, const v1::Box& in, const FieldChecker& fields) {
  const Box box = FromProto(in);
  if (!box.top_left.allFinite() || !box.size.allFinite()) fields.Reject(name, "is not finite");
  return box;
}

void WriteSignal(const SignalState& signal, v1::SignalState* out) {
  out->mutable_previous_cells()->Assign(signal.previous_cells.begin(), signal.previous_cells.end());
  out->mutable_reference_cells()->Assign(signal.reference_cells.begin(),
                                         signal.reference_cells.end());
  out->set_noise_fraction(signal.noise_fraction);
  out->set_noisy_frame_count(signal.noisy_frame_count);
  WriteMissCounter(signal.identical, out->mutable_identical());
  WriteMissCounter(signal.unchanged, out->mutable_unchanged());
  for (const MotionAnchor& anchor : signal.anchors) {
    v1::MotionAnchorState& out_anchor = *out->add_anchors();
    out_anchor.set_target(anchor.target);
    *out_anchor.mutable_box() = ToProto(anchor.box);
    out_anchor.set_other_camera(anchor.other_camera);
    *out_anchor.mutable_other_box() = ToProto(anchor.other_box);
  }
  out->set_fault(static_cast<int>(signal.fault));
  out->set_reported_fault(static_cast<int>(signal.reported_fault));
  out->set_recovered_s(signal.recovered_s);
}

SignalState ReadSignal(const v1::SignalState& in, const Rig& rig, const FieldChecker& fields) {
  fields.CheckMaxSize("previous_cells", in.previous_cells_size(), FrameSignature::kMaxCells);
  fields.CheckMaxSize("reference_cells", in.reference_cells_size(), FrameSignature::kMaxCells);
  SignalState signal{.previous_cells = {std::from_range, in.previous_cells()},
                     .reference_cells = {std::from_range, in.reference_cells()},
                     .noise_fraction = fields.Check("noise_fraction", in.noise_fraction(), {0, 1}),
                     .noisy_frame_count = fields.Check("noisy_frame_count", in.noisy_frame_count(),
                                                       {0, SignalState::kMinNoisyFrames}),
                     .identical = ReadMissCounter(in.identical(), fields, "identical"),
                     .unchanged = ReadMissCounter(in.unchanged(), fields, "unchanged"),
                     .fault = ReadFault("fault", in.fault(), CameraFault::kFrozen, fields),
                     .reported_fault = ReadFault("reported_fault", in.reported_fault(),
                                                 CameraFault::kClockSkew, fields),
                     .recovered_s = fields.Check("recovered_s", in.recovered_s(), kNonNegative)};
  if (!fields.CheckMaxSize("anchors", in.anchors_size(), SignalState::kMaxAnchors)) return signal;
  for (int i = 0; i < in.anchors_size(); ++i) {
    const v1::MotionAnchorState& anchor = in.anchors(i);
    const FieldChecker anchor_fields = fields.Enter("anchors", i);
    anchor_fields.AddStatus("target", ValidateId("target", anchor.target()));
    signal.anchors.push_back({anchor.target(), ReadCheckedBox("box", anchor.box(), anchor_fields),
                              anchor_fields.Check("other_camera", anchor.other_camera(),
                                                  GetIndexRange(rig.cameras.size())),
                              ReadCheckedBox("other_box", anchor.other_box(), anchor_fields)});
  }
  return signal;
}

void WriteCameraHealthState(const CameraHealthState& health, v1::HealthState* out) {
  WriteRunningMean(health.error_px, out->mutable_error_px());
  WriteRunningMean(health.skew_s, out->mutable_skew_s());
  WriteRunningMean(health.moments, out->mutable_moments());
  WriteMatrix(health.shift_px, out->mutable_shift_px());
  out->set_debounce_steps(health.debounce.steps);
  out->set_debounce_seconds(health.debounce.seconds);
  out->set_debounce_distance(health.debounce.distance);
  out->set_excluded(health.IsExcluded());
  if (health.exclusion != CameraFault::kImageOffset)
    out->set_exclusion_cause(static_cast<int>(health.exclusion));
  out->set_agreeing_s(health.agreeing_s);
  if (health.search_offset_px != Eigen::Vector2d::Zero())
    WriteMatrix(health.search_offset_px, out->mutable_search_offset_px());
  if (health.signal != SignalState()) WriteSignal(health.signal, out->mutable_signal());
  for (int cell = 0; cell < std::ssize(health.coverage); ++cell) {
    if (health.coverage[cell]) out->add_covered_cells(cell);
  }
}

CameraHealthState ReadCameraHealthState(const v1::HealthState& in, const Rig& rig,
                                        const FieldChecker& fields) {
  CameraHealthState health{
      .debounce = {fields.Check("debounce_steps", in.debounce_steps(), {0, kDebounceSteps}),
                   fields.Check("debounce_seconds", in.debounce_seconds(), {0, kDebounceSeconds}),
                   fields.Check("debounce_distance", in.debounce_distance(),
                                {0, kDebounceDistance})},
      .agreeing_s = fields.Check("agreeing_s", in.agreeing_s(), kNonNegative),
      .signal = ReadSignal(in.signal(), rig, fields.Enter("signal"))};
  if (in.excluded()) {
    const CameraFault cause =
        ReadFault("exclusion_cause", in.exclusion_cause(), CameraFault::kRotated, fields);
    health.exclusion = cause < CameraFault::kClockSkew ? CameraFault::kImageOffset : cause;
  }
  ReadRunningMean("error_px", in.error_px(), fields, health.error_px);
  ReadRunningMean("skew_s", in.skew_s(), fields, health.skew_s);
  ReadRunningMean("moments", in.moments(), fields, health.moments);
  fields.ReadMatrix("shift_px", in.shift_px(), kSigned, health.shift_px);
  if (!in.search_offset_px().empty())
    fields.ReadMatrix("search_offset_px", in.search_offset_px(), kSigned, health.search_offset_px);
  for (const int cell : in.covered_cells()) {
    fields.Check("covered_cells", cell, GetIndexRange(health.coverage.size()));
    health.coverage.set(static_cast<size_t>(cell) % health.coverage.size());
  }
  return health;
}

using ObservedBoxProtos = google::protobuf::RepeatedPtrField<v1::ObservedBoxState>;

void WriteObservedBoxes(std::span<const ObservedBox> boxes, ObservedBoxProtos* out) {
  for (const ObservedBox& observed : boxes) {
    v1::ObservedBoxState& out_box = *out->Add();
    *out_box.mutable_box() = ToProto(observed.box);
    out_box.set_target_index(observed.target_index);
    out_box.set_is_fused(observed.is_fused);
  }
}

std::vector<ObservedBox> ReadObservedBoxes(std::string_view name, const ObservedBoxProtos& in,
                                           bool has_people, const FieldChecker& parent) {
  std::vector<ObservedBox> boxes;
  if (!parent.CheckMaxSize(name, in.size(), PairHistory::kMaxBoxes)) return boxes;
  const ValueRange index_range = has_people ? ValueRange{-1, -1} : GetIndexRange(kMaxTargets);
  for (int i = 0; i < in.size(); ++i) {
    const FieldChecker fields = parent.Enter(name, i);
    boxes.push_back({ReadCheckedBox("box", in[i].box(), fields),
                     fields.Check("target_index", in[i].target_index(), index_range),
                     in[i].is_fused()});
  }
  return boxes;
}

void WriteConsistency(const ConsistencyState& consistency, v1::ConsistencyState* out) {
  for (const PairState& pair : consistency.pairs) {
    v1::PairState& out_pair = *out->add_pairs();
    out_pair.set_agreeing(pair.agreeing);
    out_pair.set_disagreeing(pair.disagreeing);
    out_pair.set_since_check_s(pair.since_check_s);
    out_pair.set_has_agreed(pair.has_agreed);
    out_pair.set_inconclusive_count(pair.inconclusive_count);
    out_pair.set_backoff_s(pair.backoff_s);
    out_pair.set_last_agreed_id(pair.last_agreed_id);
  }
  out->set_next_pair(consistency.next_pair);
  if (!consistency.history) return;
  for (const int camera : consistency.history->cameras) out->add_history_cameras(camera);
  for (const PairHistory::Sample& sample : consistency.history->samples) {
    v1::PairSampleState& out_sample = *out->add_history();
    out_sample.set_time_s(sample.time_s);
    WriteObservedBoxes(sample.boxes[0], out_sample.mutable_first());
    WriteObservedBoxes(sample.boxes[1], out_sample.mutable_second());
  }
}

PairHistory ReadPairHistory(const v1::ConsistencyState& in, const Rig& rig, bool has_people,
                            const FieldChecker& fields) {
  PairHistory history;
  if (!fields.CheckSize("history_cameras", in.history_cameras_size(), 2) ||
      !fields.CheckMaxSize("history", in.history_size(), PairHistory::kMaxSamples)) {
    return history;
  }
  const auto [first, second] = history.cameras = {in.history_cameras(0), in.history_cameras(1)};
  if (first < 0 || first >= second || second >= std::ssize(rig.cameras) ||
      !rig.cameras[first].calibration || !rig.cameras[second].calibration) {
    fields.Reject("history_cameras",
                  std::format("is [{}, {}]; expected the ascending indices of calibrated cameras",
                              first, second));
  }
  double previous_s = 0;
  for (int i = 0; i < in.history_size(); ++i) {
    const v1::PairSampleState& sample = in.history(i);
    const FieldChecker sample_fields = fields.Enter("history", i);
    previous_s =
        sample_fields.Check("time_s", sample.time_s(), {previous_s, kMaxHistoryTimeSeconds});
    history.samples.push_back(
        {previous_s,
         {ReadObservedBoxes("first", sample.first(), has_people, sample_fields),
          ReadObservedBoxes("second", sample.second(), has_people, sample_fields)}});
  }
  return history;
}

ConsistencyState ReadConsistency(const v1::ConsistencyState& in, const Rig& rig, bool has_people,
                                 const FieldChecker& fields) {
  ConsistencyState consistency;
  const size_t pair_count = ConsistencyState::GetPairIndex(static_cast<int>(rig.cameras.size()), 0);
  if (!fields.CheckSize("pairs", in.pairs_size(), static_cast<int64_t>(pair_count)))
    return consistency;
  for (int i = 0; i < in.pairs_size(); ++i) {
    const v1::PairState& pair = in.pairs(i);
    const FieldChecker pair_fields = fields.Enter("pairs", i);
    consistency.pairs.push_back(
        {pair_fields.Check("agreeing", pair.agreeing(), kNonNegative),
         pair_fields.Check("disagreeing", pair.disagreeing(), kNonNegative),
         pair_fields.Check("since_check_s", pair.since_check_s(), kNonNegative), pair.has_agreed(),
         pair_fields.Check("inconclusive_count", pair.inconclusive_count(),
                           {0, PairState::kMaxInconclusiveCount}),
         pair_fields.Check("backoff_s", pair.backoff_s(), kNonNegative),
         pair_fields.Check("last_agreed_id", pair.last_agreed_id(), kNonNegative)});
  }
  consistency.next_pair = fields.Check("next_pair", in.next_pair(), GetIndexRange(pair_count));
  if (!in.history_cameras().empty())
    consistency.history = ReadPairHistory(in, rig, has_people, fields);
  return consistency;
}

}  // namespace

void WriteHealthStates(const SessionState& state, v1::SessionState& out) {
  for (size_t i = 0; i < state.rig.cameras.size(); ++i)
    WriteCameraHealthState(state.health[i], out.add_health());
  if (!state.consistency.pairs.empty())
    WriteConsistency(state.consistency, out.mutable_consistency());
}

void ReadHealthStates(const v1::SessionState& in, const FieldChecker& fields, SessionState& state) {
  if (!fields.CheckSize("health", in.health_size(), std::ssize(state.rig.cameras))) return;
  for (int i = 0; i < in.health_size(); ++i) {
    state.health[i] = ReadCameraHealthState(in.health(i), state.rig, fields.Enter("health", i));
  }
  if (in.has_consistency()) {
    state.consistency =
        ReadConsistency(in.consistency(), state.rig, in.has_mot(), fields.Enter("consistency"));
  }
}

}  // namespace epipole::conversion
