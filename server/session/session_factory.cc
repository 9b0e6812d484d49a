#include "server/session/session_factory.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "core/calibration/checks/calibration_check.h"
#include "server/conversion/result.h"
#include "server/conversion/rig.h"
#include "server/monitoring/log.h"

namespace epipole::server {
namespace {

// Leaves headroom, so that takeovers cannot overflow the generation.
constexpr uint32_t kMaxGeneration = 1U << 31;

struct SessionPlan {
  SessionRecord record;
  SessionState state;
  SessionSource source;
  std::optional<std::string> previous_model;  // Set if the templates must be re-encoded.
  std::optional<std::string> warning;
};

using Trackers = std::span<const std::unique_ptr<const Tracker>>;

// The text of messages, indexed by TrackingMode.
struct ModeText {
  std::string_view targets, model_suffix, after_rebuild;
};
constexpr std::array<ModeText, 2> kModeTexts = {
    {{"objects from initial boxes", "", "its templates were rebuilt and its ids are kept"},
     {"people", " (people)", "its ids are kept"}}};

const ModeText& GetModeText(TrackingMode mode) { return kModeTexts[std::to_underlying(mode)]; }

// Returns the first tracker whose model satisfies `matches`, or null.
const Tracker* FindTracker(Trackers trackers, absl::FunctionRef<bool(const LoadedModel&)> matches) {
  const auto found = std::ranges::find_if(trackers, matches, &Tracker::model);
  return found == trackers.end() ? nullptr : found->get();
}

std::string DescribeModels(Trackers trackers) {
  return absl::StrJoin(trackers, ", ", [](std::string* out, const auto& tracker) {
    absl::StrAppend(out, tracker->model().name, GetModeText(tracker->model().mode()).model_suffix);
  });
}

// An empty `name` selects the first model of `mode` that accepts images.
absl::StatusOr<const Tracker*> SelectTracker(Trackers trackers, const std::string& name,
                                             TrackingMode mode) {
  if (name.empty()) {
    const auto is_default = [&](auto& model) { return model.mode() == mode && model.HasNetwork(); };
    if (const Tracker* found = FindTracker(trackers, is_default)) return found;
    return InvalidArgument("no model that tracks ", GetModeText(mode).targets,
                           " in images is loaded; the models are ", DescribeModels(trackers));
  }
  RETURN_IF_ERROR(ValidateId("model", name));
  const Tracker* found = FindTracker(trackers, [&](auto& model) { return model.name == name; });
  if (found == nullptr) {
    return InvalidArgument("this server has no model '", name, "'; it has ",
                           DescribeModels(trackers));
  }
  if (found->model().mode() == mode) return found;
  return InvalidArgument("model '", name, "' tracks ", GetModeText(found->model().mode()).targets,
                         ", not ", GetModeText(mode).targets);
}

absl::Status SetDelivery(v1::Delivery delivery, SessionRecord& record) {
  if (!v1::Delivery_IsValid(delivery))
    return InvalidArgument("delivery has the unknown value ", static_cast<int>(delivery));
  record.live = delivery == v1::DELIVERY_LIVE;
  return absl::OkStatus();
}

absl::Status ReadOpenRequest(const v1::OpenSession& open, Trackers trackers, SessionPlan& plan) {
  if (!v1::Mode_IsValid(open.mode()))
    return InvalidArgument("mode has the unknown value ", static_cast<int>(open.mode()));
  RETURN_IF_ERROR(SetDelivery(open.delivery(), plan.record));
  const auto mode = open.mode() == v1::MODE_PEOPLE ? TrackingMode::kPeople : TrackingMode::kObjects;
  ASSIGN_OR_RETURN(plan.record.tracker, SelectTracker(trackers, open.model(), mode));
  ASSIGN_OR_RETURN(Rig rig, conversion::FromProto(open.rig()));
  ASSIGN_OR_RETURN(const auto warnings,
                   CollectCalibrationWarnings(rig, /*needs_floor=*/mode == TrackingMode::kPeople));
  if (!warnings.empty()) plan.warning = absl::StrJoin(warnings, ". Also ");
  TrackerOptions options{.consensus = !open.no_consensus(),
                         .return_bev_heatmap = open.ground_scores(),
                         .views_per_step = open.views_per_step(),
                         .lifecycle = conversion::FromProto(open.lifecycle())};
  if (open.has_area()) options.area = conversion::FromProto(open.area());
  ASSIGN_OR_RETURN(plan.state, plan.record.tracker->CreateState(std::move(rig), options));
  return absl::OkStatus();
}

// Selects the model with the same digest, else the one with the same name, else the default.
absl::Status ReadSnapshot(std::string_view bytes, Trackers trackers, SessionPlan& plan) {
  ASSIGN_OR_RETURN(conversion::Snapshot snapshot, conversion::ParseSnapshot(bytes));
  const auto& [name, digest, counts] = snapshot.metadata;
  plan.record.counts = counts;
  plan.state = std::move(snapshot.state);
  const TrackingMode mode = GetMode(plan.state);
  const auto find_by_field = [&](std::string LoadedModel::* field, const std::string& value) {
    return FindTracker(trackers,
                       [&](auto& model) { return model.*field == value && model.mode() == mode; });
  };
  const Tracker*& tracker = plan.record.tracker = find_by_field(&LoadedModel::digest, digest);
  if (tracker == nullptr) {
    plan.previous_model = name;
    tracker = find_by_field(&LoadedModel::name, name);
  }
  if (tracker == nullptr) {
    ASSIGN_OR_RETURN(tracker, SelectTracker(trackers, "", mode));
  }
  return tracker->RestoreState(plan.state, /*weights_changed=*/plan.previous_model.has_value());
}

absl::Status ReadResumeRequest(const v1::ResumeSession& resume, const SessionFactory& factory,
                               SessionPlan& plan) {
  RETURN_IF_ERROR(SetDelivery(resume.delivery(), plan.record));
  v1::Epoch& epoch = plan.record.epoch;
  if (!resume.session_id().empty()) {
    RETURN_IF_ERROR(ValidateRandomId("session_id", resume.session_id()));
    plan.record.key.id = resume.session_id();
    if (resume.has_epoch()) epoch = resume.epoch();
    RETURN_IF_ERROR(ValidateRandomId("the epoch's owner", epoch.owner()));
  }
  if (resume.has_snapshot() || resume.session_id().empty()) {
    if (!resume.session_id().empty() &&
        (resume.epoch().generation() == 0 || epoch.generation() > kMaxGeneration)) {
      return InvalidArgument("a snapshot with a session id needs that session's epoch");
    }
    plan.source = SessionSource::kSnapshot;
    return AnnotateStatus("snapshot",
                          ReadSnapshot(resume.snapshot().state(), factory.trackers, plan));
  }
  if (factory.store == nullptr) {
    return absl::FailedPreconditionError("this server has no --store; resume from a snapshot");
  }
  ASSIGN_OR_RETURN(const SessionStore::StoredSession stored, factory.store->Load(plan.record.key));
  epoch.set_generation(stored.epoch.generation() + (stored.epoch.owner() == epoch.owner() ? 0 : 1));
  plan.source = SessionSource::kStore;
  return AnnotateStatus("stored snapshot", ReadSnapshot(stored.snapshot, factory.trackers, plan));
}

void StartSession(const SessionFactory& factory, Session& session, SessionPlan plan) {
  SessionRecord& record = plan.record;
  const LoadedModel& model = record.tracker->model();
  if (plan.previous_model) {
    factory.metrics.rebuilt_sessions.Increment();
    plan.warning = absl::StrCat("the session moved from model '", *plan.previous_model,
                                "' to other weights, '", model.name, "'; ",
                                GetModeText(model.mode()).after_rebuild);
  }
  factory.metrics.CountOpenedSession(plan.source);
  Log(factory.options, plan.previous_model ? LogLevel::kWarning : LogLevel::kInfo,
      plan.previous_model ? "session rebuilt for other weights" : "session opened",
      {{"tenant", record.key.tenant},
       {"session", record.key.id},
       {"model", model.name},
       {"from", kSessionSourceNames[std::to_underlying(plan.source)]}});
  record.state = std::make_shared<SessionState>(std::move(plan.state));
  session.Start(std::move(record), std::move(plan.warning));
}

// One task per target, so that a large session delays no other and stops if its stream ends.
void RebuildTemplates(const SessionFactory& factory, const std::shared_ptr<Session>& session,
                      const std::shared_ptr<SessionPlan>& plan, size_t target_index) {
  if (target_index == plan->state.GetTargets().size())
    return StartSession(factory, *session, std::move(*plan));
  const absl::Status queued = factory.rebuild_pool.Submit([=] {
    if (session->HasEnded()) return;
    try {
      plan->record.tracker->RebuildTarget(plan->state, target_index);
    } catch (const std::exception& error) {
      return session->End(ExceptionToStatus(error));
    }
    RebuildTemplates(factory, session, plan, target_index + 1);
  });
  if (!queued.ok()) session->End(queued);
}

absl::Status AdmitSession(const SessionFactory& factory, const std::shared_ptr<Session>& session,
                          const v1::TrackRequest& request) {
  const Tenant& tenant = *session->caller().tenant;
  SessionPlan plan{
      .record = {.key = {tenant.name(), GenerateRandomId()}, .stream_id = GenerateRandomId()},
      .source = SessionSource::kNew};
  SessionRecord& record = plan.record;
  record.epoch.set_generation(1);
  record.epoch.set_owner(GenerateRandomId());
  if (request.has_open()) {
    RETURN_IF_ERROR(ReadOpenRequest(request.open(), factory.trackers, plan));
  } else if (request.has_resume()) {
    RETURN_IF_ERROR(ReadResumeRequest(request.resume(), factory, plan));
  } else {
    return InvalidArgument("the first request must open or resume a session");
  }
  const auto target_count = std::ssize(plan.state.GetTargets());
  if (const int quota = tenant.quotas().max_targets; target_count > quota) {
    return InvalidArgument("the session has ", target_count, " targets, and tenant '",
                           tenant.name(), "' may have ", quota);
  }
  RETURN_IF_ERROR(factory.registry.AcquireSlot(session, record.key, record.epoch,
                                               request.failover().has_other_servers()));
  if (plan.previous_model) {
    RebuildTemplates(factory, session, std::make_shared<SessionPlan>(std::move(plan)), 0);
  } else {
    StartSession(factory, *session, std::move(plan));
  }
  return absl::OkStatus();
}

}  // namespace

void SessionFactory::OpenSession(const std::shared_ptr<Session>& session) const {
  const auto request = session->TakeFirstRequest();
  if (!request) return;
  if (const absl::Status status = AdmitSession(*this, session, *request); !status.ok())
    session->End(status);
}

}  // namespace epipole::server
