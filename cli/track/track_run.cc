#include <iostream>
#include <ranges>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/common/backend.h"
#include "cli/common/console.h"
#include "cli/track/empty_run_diagnosis.h"
#include "cli/track/frame_set_source.h"
#include "cli/track/result_file.h"
#include "cli/track/stream_loop.h"
#include "cli/track/target_updates.h"
#include "cli/track/track_outputs.h"
#include "core/datasets/labels.h"
#include "core/datasets/results.h"
#include "core/visualisation/result_video.h"
#include "server/conversion/result.h"
#include "server/conversion/rig.h"

namespace epipole::cli {
namespace {

struct TargetPlan {
  std::vector<TargetSpec> targets;
  std::string origin;  // Prefix for error messages.
  bool is_from_labels = false;
};

absl::StatusOr<TargetPlan> MakeTargetPlan(const TrackFlags& flags, const TrackJob& job,
                                          const Rig& rig) {
  TargetPlan plan;
  if (flags.people) return plan;
  if (!flags.boxes.empty()) {
    plan.origin = "--box";
    ASSIGN_OR_RETURN(plan.targets, ParseBoxes(flags.boxes, rig));
  } else if (const auto file = flags.init ? flags.init : job.labelled.scene.targets_file) {
    plan.origin = *file;
    std::vector<std::string> warnings;
    ASSIGN_OR_RETURN(plan.targets, ReadTargetsFile(*file, &warnings));
    PrintWarnings(warnings);
  } else if (!flags.ui.empty() && !job.is_multi_scene && !flags.restart &&
             !flags.export_directory) {
    return plan;  // The user draws the boxes on the dashboard.
  } else {
    plan = {GetInitTargets(job.labelled), "the first labels", /*is_from_labels=*/true};
  }
  if (!plan.targets.empty()) return plan;
  return InvalidArgument(
      "say what to track, with --box [CAMERA=]X,Y,W,H, --init FILE or --people; ",
      "or draw a box, with --ui");
}

// An initial box would be out of date by the time that its camera reconnects.
absl::Status ValidateCamerasConnected(const TargetPlan& plan, const FrameSetSource& source) {
  for (const TargetSpec& target : plan.targets) {
    for (const auto& [camera, box] : target.init.boxes) {
      if (source.IsCameraConnected(*source.rig().FindCamera(camera))) continue;
      return InvalidArgument("camera '", camera,
                             "' has an initial box, but is disconnected; omit its box");
    }
  }
  return absl::OkStatus();
}

v1::OpenSession MakeOpenRequest(const TrackFlags& flags, const TrackJob& job,
                                const FrameSetSource& source) {
  v1::OpenSession open;
  *open.mutable_rig() = conversion::ToProto(source.rig());
  open.set_delivery(source.is_live() ? v1::DELIVERY_LIVE : v1::DELIVERY_LOSSLESS);
  open.set_mode(flags.people ? v1::MODE_PEOPLE : v1::MODE_OBJECTS);
  open.set_no_consensus(flags.no_consensus);
  open.set_views_per_step(flags.views_per_step);
  open.set_ground_scores(flags.ground_scores || (flags.render && !flags.people));
  *open.mutable_lifecycle() = conversion::ToProto(flags.lifecycle);
  if (job.area) *open.mutable_area() = conversion::ToProto(*job.area);
  return open;
}

// Starts the backend at the first session, so that input is validated before weights are loaded.
class LazyBackend {
 public:
  explicit LazyBackend(const TrackFlags& flags) : flags_(flags) {}

  // A response interrupts the reads of `source`, which must outlive the session.
  absl::StatusOr<std::unique_ptr<client::Session>> OpenSession(v1::OpenSession open,
                                                               FrameSetSource& source,
                                                               bool waiting_for_box) {
    source_ = &source;
    if (!backend_) {
      client::Options options = flags_.servers.ToOptions();
      options.on_move = [this](const client::Move& move) {
        const absl::MutexLock lock(mutex_);
        failovers_.push_back(absl::StrFormat("%s; resumed after %.2f s", move.cause.message(),
                                             absl::ToDoubleSeconds(move.outage)));
      };
      options.on_message = [this] { source_->InterruptRead(); };
      const server::Options local_options{.ui = flags_.ui,
                                          .ui_requires_link = true,
                                          .is_pause_allowed = [] { return !IsInterrupted(); },
                                          .wait_for_initial_box = waiting_for_box};
      ASSIGN_OR_RETURN(backend_, Backend::Start(flags_.model, std::move(options), local_options));
      if (!flags_.ui.empty()) {
        std::cerr << absl::StrCat("the dashboard is at ", backend_->local_server()->ui_link(),
                                  waiting_for_box ? " ; drag a box there to start\n" : "\n");
      }
    }
    return backend_->OpenSession(std::move(open));
  }

  std::vector<std::string> TakeFailoverMessages() {
    const absl::MutexLock lock(mutex_);
    return std::exchange(failovers_, {});
  }

  // Returns a warning for the first step in which a video goes to a remote server as raw pixels.
  std::optional<std::string> TakeRawPixelsWarning(const FrameSetSource::Step& step,
                                                  const Rig& rig) {
    if (!flags_.servers.has_addresses()) return std::nullopt;
    for (const auto& [image, camera] : std::views::zip(step.images, rig.cameras)) {
      if (!image || image->decoding_reason.empty()) continue;
      if (std::exchange(has_reported_raw_pixels_, true)) break;
      return absl::StrCat("warning: camera '", camera.id, "' is sent as raw pixels, because ",
                          image->decoding_reason, "; to save bandwidth, pass --jpeg QUALITY");
    }
    return std::nullopt;
  }

 private:
  const TrackFlags& flags_;
  FrameSetSource* source_ = nullptr;  // Of the open session.
  bool has_reported_raw_pixels_ = false;
  absl::Mutex mutex_;
  std::vector<std::string> failovers_ ABSL_GUARDED_BY(mutex_);
  std::optional<Backend> backend_;
};

// Tracks one scene, from validated inputs to complete outputs.
class SceneRun {
 public:
  SceneRun(const TrackFlags& flags, const TrackJob& job, LazyBackend& backend,
           TrackOutputs& outputs, FrameSetSource& source, TargetSchedule schedule,
           GroundTruthReinitialiser reinitialiser)
      : flags_(flags),
        job_(job),
        backend_(backend),
        outputs_(outputs),
        source_(source),
        schedule_(std::move(schedule)),
        reinitialiser_(std::move(reinitialiser)),
        waiting_for_box_(!flags.people && schedule_.IsFinished()),
        preview_decoders_(flags.render ? source.rig().cameras.size() : 0) {}

  absl::Status Run(const std::string& label) {
    if (const auto path = outputs_.GetResultsPath(job_)) {
      ASSIGN_OR_RETURN(file_, ResultFile::Create(*path));
    }
    if (flags_.render) {
      ASSIGN_OR_RETURN(video_, ResultVideo::Create(*flags_.render, source_.rig(), flags_.people));
    }
    if (!waiting_for_box_) RETURN_IF_ERROR(outputs_.LockJob(job_));
    ASSIGN_OR_RETURN(
        const auto session,
        backend_.OpenSession(MakeOpenRequest(flags_, job_, source_), source_, waiting_for_box_));

    if (flags_.people && !source_.is_live()) diagnosis_.emplace(source_.rig(), job_.area);
    InstallInterruptHandler();
    progress_.emplace(label, "frames", source_.expected_steps());
    last_result_time_ = absl::Now();
    // For live input, two requests keep the server busy; more would only add queueing latency.
    const size_t max_in_flight = flags_.restart ? 1 : source_.is_live() ? 2 : SIZE_MAX;
    const absl::Status status = StreamFrameSets(
        *session, [&] { return MakeNextRequest(*session); },
        [this](const CompletedRequest& completed) { return HandleResponse(completed); },
        max_in_flight);
    if (waiting_for_box_ && IsInterrupted()) {
      return absl::CancelledError("interrupted before a box was drawn; nothing was written");
    }
    if (source_.is_live()) {
      progress_->PrintMessage(absl::StrCat(
          "tracked ", tracked_count_, " frames, and skipped ",
          last_number_ + 1 - first_number_ - tracked_count_ - rejected_count_, " to stay live"));
    }
    if (video_) RETURN_IF_ERROR(video_->Close());
    if (file_) RETURN_IF_ERROR(file_->Close());
    // An interrupt is the normal end of a live run.
    if (!source_.is_live() || !IsInterrupted() || !absl::IsCancelled(status))
      RETURN_IF_ERROR(status);
    if (flags_.export_directory) {
      RETURN_IF_ERROR(
          WriteSubmission(*flags_.export_directory, job_.labelled, results_, frame_durations_s_));
    }
    outputs_.FinishJob();
    if (const auto causes = diagnosis_ ? diagnosis_->Explain() : std::nullopt)
      progress_->PrintMessage("warning: " + *causes);
    return GetInputErrors();
  }

 private:
  // Only the server finds corrupt slice data, and it then rejects a box in that camera. The frame
  // set is sent again without that box, which is deferred to the camera's next picture.
  struct Retry {
    OutgoingRequest request;  // Without target updates, and without the packets that were sent.
    TargetSchedule schedule;  // These two are as before the updates.
    GroundTruthReinitialiser reinitialiser;
    std::set<std::string> corrupt_cameras;
    bool is_due = false;
  };

  void AddTargetUpdates(OutgoingRequest& request, std::set<std::string> corrupt_cameras = {}) {
    v1::FrameSet updates;
    updates.set_number(request.frames.number());
    for (const v1::Frame& frame : request.frames.frames()) {
      if (!corrupt_cameras.contains(frame.camera()))
        updates.add_frames()->set_camera(frame.camera());
    }
    Retry retry{{}, schedule_, reinitialiser_, std::move(corrupt_cameras)};
    schedule_.AddTargetUpdates(updates);
    reinitialiser_.AddCorrections(updates);
    updates.clear_frames();
    request.awaits_response = updates.add_size() + updates.correct_size() > 0 &&
                              std::ranges::any_of(request.frames.frames(), &v1::Frame::has_video);
    retry_.reset();
    if (request.awaits_response) {
      retry.request = request;
      for (v1::Frame& frame : *retry.request.frames.mutable_frames()) {
        if (frame.has_video()) frame.mutable_video()->clear_packets();
      }
      retry_ = std::move(retry);
    }
    request.frames.MergeFrom(updates);
  }

  // Returns whether `rejection` is one that a Retry resolves.
  bool PrepareRetry(std::string_view rejection) {
    if (!retry_) return false;
    for (const Camera& camera : source_.rig().cameras) {
      if (rejection.contains(absl::StrCat("camera '", camera.id, "' has a box but no picture")))
        retry_->is_due = retry_->corrupt_cameras.insert(camera.id).second;
    }
    return retry_->is_due;
  }

  absl::StatusOr<std::optional<OutgoingRequest>> MakeNextRequest(client::Session& session) {
    if (retry_ && retry_->is_due) {
      Retry retry = *std::move(retry_);
      schedule_ = std::move(retry.schedule);
      reinitialiser_ = std::move(retry.reinitialiser);
      AddTargetUpdates(retry.request, std::move(retry.corrupt_cameras));
      return std::move(retry.request);
    }
    ASSIGN_OR_RETURN(const auto step, source_.ReadNext());
    for (const std::string& warning : source_.TakeWarnings()) progress_->PrintMessage(warning);
    if (!step) return std::nullopt;
    if (step->images.empty()) return OutgoingRequest{.is_ready = false};
    if (diagnosis_) diagnosis_->AddStep(step->images);
    OutgoingRequest request{EncodeFrames(*step, source_.rig(), flags_)};
    if (video_) request.images = DecodePreviews(*step, preview_decoders_);
    if (const auto warning = backend_.TakeRawPixelsWarning(*step, source_.rig()))
      progress_->PrintMessage(*warning);
    AddTargetUpdates(request);
    if (schedule_.IsFinished() && !video_ && !flags_.people && flags_.ui.empty())
      return std::nullopt;
    EncodeRegions(*step, source_.rig(), flags_, session, request.frames);
    last_number_ = step->number;
    return request;
  }

  absl::Status HandleResponse(const CompletedRequest& completed) {
    if (completed.response.has_skipped()) return absl::OkStatus();
    if (completed.response.has_rejected()) {
      absl::Status rejection = client::ToStatus(completed.response.rejected());
      if (rejection.message().contains("too old to accept H.264"))
        return InvalidArgument(rejection.message(), " with --jpeg QUALITY");
      if (PrepareRetry(rejection.message())) return absl::OkStatus();
      if (completed.had_changes) return rejection;
      first_rejection_.Update(rejection);
      ++rejected_count_;
      return absl::OkStatus();
    }
    v1::FrameResult result = completed.response.result();
    for (const std::string& warning : result.warnings())
      progress_->PrintMessage("warning: " + warning);
    ReportSessionStatus(result);
    if (waiting_for_box_ && result.targets().empty()) return absl::OkStatus();
    if (!result.targets().empty()) diagnosis_.reset();
    if (std::exchange(waiting_for_box_, false)) {
      RETURN_IF_ERROR(outputs_.LockJob(job_));
      first_number_ = result.frame();
      progress_->ResetTimer();
    }
    schedule_.ObserveResult(result);
    if (video_) RETURN_IF_ERROR(video_->Write(completed.images, conversion::FromProto(result)));
    for (v1::TargetResult& target : *result.mutable_targets()) {
      if (!flags_.ground_scores) target.clear_ground_scores();
    }
    if (file_) RETURN_IF_ERROR(file_->Write(result));
    if (flags_.restart) reinitialiser_.ObserveResult(conversion::FromProto(result));
    if (flags_.export_directory) StoreForExport(conversion::FromProto(result));
    ++tracked_count_;
    progress_->Update(source_.is_live() ? tracked_count_ : result.frame() + 1 - job_.first_frame);
    return absl::OkStatus();
  }

  void StoreForExport(const StepResult& result) {
    results_.Add(result);
    const absl::Time now = absl::Now();
    frame_durations_s_.resize(result.frame + 1);
    frame_durations_s_.back() = absl::ToDoubleSeconds(now - std::exchange(last_result_time_, now));
  }

  void ReportSessionStatus(const v1::FrameResult& result) {
    for (const std::string& line : backend_.TakeFailoverMessages()) progress_->PrintMessage(line);
    // A session's first results on a server may precede its first write to the store.
    constexpr int kNonDurableWarningThreshold = 30;
    if (result.has_durable() && !result.durable()) {
      if (++non_durable_count_ != kNonDurableWarningThreshold) return;
      progress_->PrintMessage("warning: the server's store does not have the session");
    } else if (std::exchange(non_durable_count_, 0) >= kNonDurableWarningThreshold) {
      progress_->PrintMessage("the server's store has the session again");
    }
  }

  // Returns the input errors that did not stop the run.
  absl::Status GetInputErrors() const {
    if (rejected_count_ > 0) {
      return {first_rejection_.code(),
              absl::StrCat(first_rejection_.message(), " (", rejected_count_, " of ",
                           rejected_count_ + tracked_count_, " frames were rejected)")};
    }
    const std::vector<std::string> unstarted = schedule_.GetUnstartedIds();
    if (unstarted.empty() || source_.is_live()) return absl::OkStatus();
    return InvalidArgument(
        "target '", absl::StrJoin(unstarted, "', '"),
        "': its cameras have no frame at first_frame; the recordings end at frame ", last_number_);
  }

  const TrackFlags& flags_;
  const TrackJob& job_;
  LazyBackend& backend_;
  TrackOutputs& outputs_;
  FrameSetSource& source_;
  TargetSchedule schedule_;
  GroundTruthReinitialiser reinitialiser_;
  bool waiting_for_box_;  // Output starts at the first drawn box.
  std::vector<PreviewDecoder> preview_decoders_;
  std::optional<Retry> retry_;  // For the last request, if it has boxes and video.
  std::optional<ResultFile> file_;
  std::optional<ResultVideo> video_;
  std::optional<Progress> progress_;
  std::optional<EmptyRunDiagnosis> diagnosis_;  // Until a person is reported.
  int64_t first_number_ = 0;
  int64_t last_number_ = -1;  // Of the last frame set sent.
  int64_t tracked_count_ = 0;
  int64_t rejected_count_ = 0;
  absl::Status first_rejection_;
  int64_t non_durable_count_ = 0;  // Consecutive results.
  Results results_;
  std::vector<double> frame_durations_s_;
  absl::Time last_result_time_;
};

absl::Status RunJob(const TrackFlags& flags, const TrackJob& job, LazyBackend& backend,
                    TrackOutputs& outputs, const std::string& label) {
  ASSIGN_OR_RETURN(const auto source, FrameSetSource::Open(job, flags));
  const Rig& rig = source->rig();
  ASSIGN_OR_RETURN(const TargetPlan plan, MakeTargetPlan(flags, job, rig));
  ASSIGN_OR_RETURN(TargetSchedule schedule,
                   AnnotateStatus(plan.origin, TargetSchedule::Create(plan.targets, rig)));
  RETURN_IF_ERROR(AnnotateStatus(plan.origin, ValidateCamerasConnected(plan, *source)));
  const bool views_are_independent = flags.no_consensus || !rig.cameras.front().calibration;
  GroundTruthReinitialiser reinitialiser(
      job.labelled.labels, plan.targets, rig,
      {plan.is_from_labels && views_are_independent, flags.restart});
  return SceneRun(flags, job, backend, outputs, *source, std::move(schedule),
                  std::move(reinitialiser))
      .Run(label);
}

}  // namespace

absl::Status RunJobs(const TrackFlags& flags, const std::vector<TrackJob>& jobs) {
  ASSIGN_OR_RETURN(TrackOutputs outputs, TrackOutputs::Create(flags, jobs));
  LazyBackend backend(flags);
  if (!jobs.front().is_multi_scene)
    return RunJob(flags, jobs.front(), backend, outputs, "tracking");
  for (size_t i = 0; i < jobs.size(); ++i) {
    const std::string& name = jobs[i].labelled.name;
    const std::string label = absl::StrCat(name, " (", i + 1, " of ", jobs.size(), ")");
    RETURN_IF_ERROR(AnnotateStatus(name, RunJob(flags, jobs[i], backend, outputs, label)));
  }
  return absl::OkStatus();
}

}  // namespace epipole::cli
