#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <mutex>

#include "absl/synchronization/notification.h"
#include "core/nn/runtime/allocator.h"
#include "core/nn/runtime/gpu_probe.h"
#include "proto/snapshot_chunks.h"
#include "server/auth/tls.h"
#include "server/dashboard/dashboard.h"
#include "server/monitoring/log.h"
#include "server/rpc/service.h"

namespace epipole::server {
namespace {

constexpr absl::Duration kTickPeriod = absl::Milliseconds(100);
constexpr int kTicksPerReload = 10;
constexpr int kTicksPerHeapTrim = 100;

absl::Status ValidateExposure(const std::string& flag, const std::string& text,
                              const Options& options) {
  if (text.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Address address, AnnotateStatus(flag, Address::Parse(text)));
  const bool encrypted = !options.tls_cert.empty();
  const bool authenticated = !options.tenants.empty() || !options.tls_client_ca.empty();
  if (address.IsLoopback() || options.insecure || (encrypted && authenticated)) {
    return absl::OkStatus();
  }
  return InvalidArgument(flag, " ", text, " reaches beyond this machine, so it needs ",
                         encrypted ? "" : "TLS (--tls-cert and --tls-key)",
                         encrypted || authenticated ? "" : " and ",
                         authenticated ? "" : "authentication (--tenants or --tls-client-ca)",
                         "; or add --insecure, if the network protects it");
}

// Returns an upper bound of a snapshot's size for each target and camera.
size_t ComputeMaxViewBytes(const models::ObjectModel::ModelSpec& spec) {
  constexpr size_t kScalarBytes = 1024;
  const size_t side = spec.crop_side > 0 ? spec.crop_side : TemplateImage::kMaxSide;
  const size_t float_count =
      spec.reference_size + spec.temporal_size + 2 * (spec.embedding_size + kColourBins);
  return 3 * side * side + sizeof(float) * float_count + kScalarBytes;
}

// Covers the largest session of each model. A session of another model must fit in the memory that
// the operator has configured.
size_t ComputeMaxSnapshotBytes(const Options& options, const std::vector<LoadedModel>& models) {
  constexpr size_t kMaxPeopleSnapshotMib = 16;
  size_t bytes =
      std::max<size_t>({kMaxPeopleSnapshotMib, static_cast<size_t>(options.frame_memory_mib),
                        static_cast<size_t>(options.max_message_mib)})
      << 20;
  for (const LoadedModel& model : models) {
    if (model.mode() != TrackingMode::kObjects) continue;
    bytes = std::max(bytes,
                     ComputeMaxViewBytes(model.object_model()->spec()) * kMaxTargets * kMaxCameras);
  }
  return std::min(bytes, kMaxSnapshotBytes);
}

HttpResponse HandleAdminRequest(const Replica& replica, const HttpRequest& request) {
  if (request.path == "/metrics")
    return {200, replica.metrics.SerialiseToText(), "text/plain; version=0.0.4"};
  if (request.path != "/healthz" && request.path != "/readyz") return {404};
  const bool passes = request.path == "/healthz" ? replica.alive() : replica.ready();
  return {passes ? 200 : 503, passes ? "yes\n" : "no\n"};
}

}  // namespace

absl::Status ValidateOptions(const Options& options) {
  if (!options.admin.empty()) {
    RETURN_IF_ERROR(AnnotateStatus("--admin", Address::Parse(options.admin).status()));
  }
  const bool encrypted = !options.tls_cert.empty();
  if (encrypted == options.tls_key.empty())
    return InvalidArgument("--tls-cert and --tls-key go together");
  if (!encrypted && !options.tls_client_ca.empty()) {
    return InvalidArgument("--tls-client-ca needs --tls-cert and --tls-key");
  }
  if (options.store_ttl < 4 * options.snapshot_interval) {
    return InvalidArgument("--store-ttl-s must be at least four times --snapshot-interval-s");
  }
  RETURN_IF_ERROR(ValidateExposure("--listen", options.listen, options));
  return ValidateExposure("--ui", options.ui, options);
}

struct Server::Components {
  absl::Status StartGrpcServer();
  absl::Status StartHttpServers();
  void ReloadCredentials();
  void PublishHealth();

  const std::unique_ptr<Replica> replica;
  const Options& options = replica->options;
  Tls tls{options, replica->metrics};
  std::unique_ptr<grpc::Service> service = MakeService(*replica);
  std::unique_ptr<grpc::Server> grpc;
  std::unique_ptr<HttpServer> admin;
  std::unique_ptr<HttpServer> dashboard;
  std::string address;
  std::string admin_address;
  std::string ui_address;
  const std::string ui_path_prefix = options.ui_requires_link ? GenerateSecretPathPrefix() : "";
  absl::Status last_reload_status;
  absl::Mutex health_mutex;
  std::optional<std::pair<bool, bool>> published_health ABSL_GUARDED_BY(health_mutex);
  absl::Notification stopped;
  std::jthread timer_thread;
};

absl::Status Server::Components::StartGrpcServer() {
  static std::once_flag plugins_once;
  std::call_once(plugins_once, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  RETURN_IF_ERROR(tls.Load());
  grpc::ServerBuilder builder;
  int port = 0;
  if (!options.listen.empty()) {
    builder.AddListeningPort(options.listen, tls.CreateServerCredentials(replica->authenticator),
                             &port);
  }
  builder.RegisterService(service.get());
  builder.SetMaxReceiveMessageSize(options.max_message_mib << 20);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  grpc = builder.BuildAndStart();
  if (!grpc) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", options.listen, "; choose another with --listen"));
  }
  if (!options.listen.empty())
    address = absl::StrCat(Address::Parse(options.listen)->host, ":", port);
  PublishHealth();
  return absl::OkStatus();
}

absl::Status Server::Components::StartHttpServers() {
  if (!options.admin.empty()) {
    const auto handler = std::bind_front(HandleAdminRequest, std::cref(*replica));
    ASSIGN_OR_RETURN(admin,
                     HttpServer::Start({*Address::Parse(options.admin), "--admin"}, handler));
    admin_address = admin->address();
  }
  if (options.ui.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(dashboard, StartDashboard(*replica, tls, ui_path_prefix));
  ui_address = dashboard->address();
  if (!options.ui_requires_link && options.tenants.empty() && options.tls_client_ca.empty()) {
    Log(options, LogLevel::kWarning,
        "the dashboard is open to everyone who can connect to it; use --tenants");
  }
  return absl::OkStatus();
}

void Server::Components::ReloadCredentials() {
  absl::Status status = tls.Load();
  status.Update(replica->authenticator.Load());
  replica->metrics.reload_failing.Set(status.ok() ? 0 : 1);
  if (std::exchange(last_reload_status, status) == status) return;
  if (status.ok()) return Log(options, LogLevel::kInfo, "reload works again");
  Log(options, LogLevel::kError, "reload failed; the earlier files stay in use",
      {{"error", status.message()}});
}

// Sets each service by name: the overload without a name would also change liveness.
void Server::Components::PublishHealth() {
  const absl::MutexLock lock(health_mutex);
  const std::pair health(replica->ready(), replica->alive());
  if (std::exchange(published_health, health) == health) return;
  grpc::HealthCheckServiceInterface& checks = *grpc->GetHealthCheckService();
  checks.SetServingStatus("", health.first);
  checks.SetServingStatus("epipole.v1.TrackerService", health.first);
  checks.SetServingStatus("liveness", health.second);
}

Server::Server(std::unique_ptr<Components> components) : components_(std::move(components)) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Options options,
                                                      std::vector<LoadedModel> models) {
  RETURN_IF_ERROR(ValidateOptions(options));
  if (options.max_snapshot_bytes == 0) {
    options.max_snapshot_bytes = ComputeMaxSnapshotBytes(options, models);
  }
  ASSIGN_OR_RETURN(auto replica, Replica::Create(std::move(options), std::move(models)));
  if (replica->options.decode_on_gpu) {
    if (auto monitor = GpuMonitor::Open(nn::ProbeGpu().pci_bus_id); monitor.ok()) {
      replica->metrics.SetGpuMonitor(*std::move(monitor));
    } else {
      Log(replica->options, LogLevel::kWarning, "no GPU metrics",
          {{"error", monitor.status().message()}});
    }
  }
  std::unique_ptr<Server> server(new Server(std::make_unique<Components>(std::move(replica))));
  Components& components = *server->components_;
  RETURN_IF_ERROR(components.StartGrpcServer());
  RETURN_IF_ERROR(components.StartHttpServers());
  components.timer_thread = std::jthread([&components, self = server.get()] {
    for (int64_t tick = 1; !components.stopped.WaitForNotificationWithTimeout(kTickPeriod);
         ++tick) {
      if (tick % kTicksPerReload == 0) components.ReloadCredentials();
      self->RunPeriodicTasks();
      // Frame buffers fragment the heap, which would otherwise grow slowly.
      if (tick % kTicksPerHeapTrim == 0) nn::TrimHeap();
    }
  });
  Log(components.options, LogLevel::kInfo, "serving",
      {{"listen", components.address},
       {"admin", components.admin_address},
       {"ui", components.ui_address}});
  return server;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the log's JSON throws only for a type that it lacks.
Server::~Server() { Stop(absl::Seconds(1)); }

void Server::Stop(absl::Duration grace_period) {
  if (!components_->grpc || components_->stopped.HasBeenNotified()) return;
  const absl::Time start = absl::Now();
  const bool was_serving = components_->timer_thread.joinable();
  if (was_serving) Log(components_->options, LogLevel::kInfo, "draining");
  components_->replica->BeginDrain();
  components_->PublishHealth();
  components_->replica->FinishDrain(grace_period);
  components_->stopped.Notify();
  if (was_serving) components_->timer_thread.join();
  components_->grpc->Shutdown(
      absl::ToChronoTime(std::min(start + 0.95 * grace_period, absl::Now() + absl::Seconds(1))));
  if (was_serving) Log(components_->options, LogLevel::kInfo, "stopped");
}

void Server::RunPeriodicTasks() {
  components_->replica->RunPeriodicTasks();
  components_->PublishHealth();
}

const std::string& Server::address() const { return components_->address; }
const std::string& Server::admin_address() const { return components_->admin_address; }
const std::string& Server::ui_address() const { return components_->ui_address; }
const Metrics& Server::metrics() const { return components_->replica->metrics; }

std::string Server::ui_link() const {
  return absl::StrCat(components_->options.tls_cert.empty() ? "http://" : "https://", ui_address(),
                      components_->ui_path_prefix, "/");
}

std::shared_ptr<grpc::Channel> Server::CreateInProcessChannel(
    const grpc::ChannelArguments& arguments) const {
  return components_->grpc->InProcessChannel(arguments);
}

}  // namespace epipole::server
