#include "server/dashboard/dashboard.h"

#include <openssl/crypto.h>

#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "server/dashboard/files.h"
#include "server/dashboard/session_dashboard.h"
#include "server/monitoring/log.h"

namespace epipole::server {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxConnections = 128;
constexpr int kMaxRequestsPerTenant = 32;
constexpr size_t kMaxBodyBytes = 4096;
constexpr int kMinPreviewWidth = 64;
constexpr int kMaxPreviewWidth = 3840;
constexpr std::array<std::string_view, 3> kActionNames = {"add", "correct", "remove"};

std::string SerialiseJson(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

int ToHttpStatus(absl::StatusCode code) {
  using enum absl::StatusCode;
  static const std::map<absl::StatusCode, int> statuses = {
      {kInvalidArgument, 400}, {kUnauthenticated, 401},   {kPermissionDenied, 403},
      {kNotFound, 404},        {kResourceExhausted, 429}, {kUnavailable, 503}};
  return statuses.contains(code) ? statuses.at(code) : 500;
}

// `prefix` is a secret, so it is compared in constant time. The page uses only relative URLs, so
// each of its requests has the prefix. A cookie would also be sent to the host's other ports.
absl::Status RemovePathPrefix(const std::string& prefix, std::string& path) {
  if (path.size() <= prefix.size() ||
      CRYPTO_memcmp(path.data(), prefix.data(), prefix.size()) != 0 || path[prefix.size()] != '/') {
    return absl::PermissionDeniedError(
        "open the complete link that `epipole track` printed; each run has a new one");
  }
  path.erase(0, prefix.size());
  return absl::OkStatus();
}

// DNS rebinding makes another site's name resolve to this server, and so the same origin. It is
// impossible with an IP address, or with a name that the browser checks against the certificate.
// The port is ignored, because a tunnel changes it.
bool IsAllowedHost(const std::string& header, const Options& options) {
  const Address requested = Address::Parse(header).value_or(Address{header});
  const auto matches_host = [&](const std::string& name) {
    return absl::EqualsIgnoreCase(name, requested.host);
  };
  return requested.IsNumeric() || !options.tls_cert.empty() || matches_host("localhost") ||
         matches_host(Address::Parse(options.ui)->host) ||
         std::ranges::any_of(options.ui_names, matches_host);
}

// Rejects cross-origin and DNS-rebinding requests.
absl::Status CheckOrigin(const HttpRequest& request, const Options& options) {
  const std::string host = absl::AsciiStrToLower(request.GetHeader("host"));
  if (!IsAllowedHost(host, options)) {
    return absl::PermissionDeniedError(
        "the Host header is not a name of this dashboard; use its IP address, or serve with "
        "--ui-name");
  }
  // A proxy may have terminated TLS.
  const std::string origin = request.GetHeader("origin");
  const bool same_origin = !request.headers.contains("origin") || origin == "https://" + host ||
                           (origin == "http://" + host && options.tls_cert.empty());
  const std::string site = request.GetHeader("sec-fetch-site");
  const bool is_navigation =
      !request.is_post && request.path == "/" && request.GetHeader("sec-fetch-dest") == "document";
  if (same_origin && (site.empty() || site == "same-origin" || site == "none" || is_navigation)) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError("the dashboard rejects cross-origin requests");
}

absl::StatusOr<HttpResponse> ServeStaticFile(const std::string& path) {
  static const std::map<std::string, std::string> types = {{"html", "text/html"},
                                                           {"css", "text/css"},
                                                           {"js", "text/javascript"},
                                                           {"svg", "image/svg+xml"}};
  const auto file = GetUiFiles().find(path == "/" ? "index.html" : path.substr(1));
  if (file == GetUiFiles().end()) return absl::NotFoundError("there is no such page");
  const auto& [name, text] = *file;
  return HttpResponse{
      .body = std::string(text),
      .content_type = types.at(name.substr(name.rfind('.') + 1)) + "; charset=utf-8"};
}

absl::StatusOr<ViewerRequest> ParseViewerRequest(const HttpRequest& request) {
  const auto parse_int = [&](const char* name) {
    int64_t value = 0;
    return absl::SimpleAtoi(request.GetParameter(name), &value) ? value : 0;
  };
  const auto parse_width = [&](const char* name) {
    return static_cast<int>(
        std::clamp<int64_t>(parse_int(name), kMinPreviewWidth, kMaxPreviewWidth));
  };
  RETURN_IF_ERROR(ValidateId("viewer", request.GetParameter("viewer")));
  return ViewerRequest{.viewer = request.GetParameter("viewer"),
                       .last_serial = parse_int("seen"),
                       .frozen_serial = parse_int("frozen"),
                       .width = parse_width("width"),
                       .enlarged_camera = request.GetParameter("enlarged"),
                       .enlarged_width = parse_width("enlarged_width"),
                       .pause = parse_int("pause") != 0,
                       .full_images = parse_int("whole") != 0};
}

absl::StatusOr<Edit> ParseEdit(const HttpRequest& request) try {
  // Prevents CSRF: forms cannot send this content type, and cross-origin scripts need a preflight.
  if (request.GetHeader("content-type") != "application/json")
    return InvalidArgument("an edit is JSON");
  const Json json = Json::parse(request.body);
  const auto action = std::ranges::find(kActionNames, json.at("action").get<std::string>());
  if (action == kActionNames.end()) return InvalidArgument("action must be add, correct or remove");
  Edit edit{static_cast<Edit::Action>(action - kActionNames.begin()), json.value("target", "")};
  if (edit.action == Edit::Action::kRemove) return edit;
  const auto [x, y, width, height] = json.at("box").get<std::array<double, 4>>();
  edit.box = Box::FromXywh(x, y, width, height);
  edit.camera = json.at("camera").get<std::string>();
  edit.preview_serial = json.at("scene").get<int64_t>();
  return edit;
} catch (const Json::exception& error) {
  return InvalidArgument("the edit is malformed: ", error.what());
}

// The replica gives each session this type of controller.
SessionDashboard& GetDashboard(const Session& session) {
  return dynamic_cast<SessionDashboard&>(session.controller());
}

Json BuildSessionStatus(SessionDashboard& dashboard, const SessionRecord& record) {
  Json status = {{"awaits_box", dashboard.IsWaitingForInitialBox(record)},
                 {"may_pause", dashboard.CanPause(record)},
                 {"edits", Json::array()},
                 {"notices", Json::array()}};
  for (const auto& [action, target, camera, box, preview_serial] : dashboard.GetPendingEdits()) {
    status["edits"].push_back(
        {{"action", kActionNames[static_cast<size_t>(action)]},
         {"target", target},
         {"camera", camera},
         {"box", {box.top_left.x(), box.top_left.y(), box.size.x(), box.size.y()}}});
  }
  for (const auto& [serial, text, is_problem] : dashboard.viewers().notifications()) {
    status["notices"].push_back({{"serial", serial}, {"text", text}, {"is_problem", is_problem}});
  }
  return status;
}

class Dashboard {
 public:
  Dashboard(Replica& replica, std::string path_prefix)
      : replica_(replica), path_prefix_(std::move(path_prefix)) {}

  absl::StatusOr<HttpResponse> HandleRequest(HttpRequest request) {
    RETURN_IF_ERROR(RemovePathPrefix(path_prefix_, request.path));
    RETURN_IF_ERROR(CheckOrigin(request, replica_.options));
    // The static files need no authentication: they contain the form that asks for a token.
    if (!request.is_post && !request.path.starts_with("/api/"))
      return ServeStaticFile(request.path);
    ASSIGN_OR_RETURN(const Caller caller, replica_.authenticator.Authenticate(
                                              {HashBearerToken(request.GetHeader("authorization")),
                                               request.certificate_names}));
    const Tenant& tenant = *caller.tenant;
    const absl::Cleanup decrement_count = [&] { UpdateRequestCount(tenant, -1); };
    if (UpdateRequestCount(tenant, 1) > kMaxRequestsPerTenant) {
      return absl::ResourceExhaustedError("this tenant has too many dashboard requests in flight");
    }
    if (!request.is_post && request.path == "/api/sessions") return HandleListSessions(tenant);
    if (!request.is_post && request.path == "/api/view") return HandleView(tenant, request);
    if (request.is_post && request.path == "/api/edit") return HandleEdit(tenant, request);
    return absl::NotFoundError("there is no such API endpoint");
  }

 private:
  int UpdateRequestCount(const Tenant& tenant, int delta) {
    const absl::MutexLock lock(mutex_);
    return request_counts_[&tenant] += delta;
  }

  absl::StatusOr<std::pair<std::shared_ptr<Session>, SessionRecord>> FindSession(
      const Tenant& tenant, const std::string& id) const {
    const auto session = replica_.registry.FindSession({tenant.name(), id});
    auto record = session ? session->record() : std::nullopt;
    if (!record) return MakeSessionNotFoundError();
    return std::pair(session, *std::move(record));
  }

  HttpResponse HandleListSessions(const Tenant& tenant) const {
    const v1::ListSessionsResponse list = replica_.session_lookup.ListSessions(tenant.name());
    Json out = {{"tenant", tenant.name()}, {"sessions", Json::array()}};
    for (const v1::SessionInfo& info : list.sessions()) {
      out["sessions"].push_back({{"id", info.session_id()},
                                 {"model", info.model()},
                                 {"people", info.mode() == v1::MODE_PEOPLE},
                                 {"live", info.delivery() == v1::DELIVERY_LIVE},
                                 {"targets", info.targets_size()},
                                 {"skipped", info.skipped_frames()},
                                 {"rejected", info.rejected_frames()},
                                 {"place", FindSession(tenant, info.session_id()).ok() ? "here"
                                           : info.detached() ? "store"
                                                             : "elsewhere"}});
    }
    return {.body = SerialiseJson(out), .content_type = "application/json"};
  }

  // The response is a JSON line with the status and, if there is a new preview, a JSON line for it
  // followed by its JPEGs.
  absl::StatusOr<HttpResponse> HandleView(const Tenant& tenant, const HttpRequest& request) const {
    ASSIGN_OR_RETURN(const ViewerRequest viewer, ParseViewerRequest(request));
    ASSIGN_OR_RETURN(const auto found, FindSession(tenant, request.GetParameter("session")));
    const auto& [session, record] = found;
    ASSIGN_OR_RETURN(auto preview, GetDashboard(*session).viewers().WaitForPreview(viewer));
    // No frame has arrived since the viewer connected, so show the rig and the latest result.
    if (!preview && viewer.last_serial == 0)
      preview = std::make_shared<PreviewFrame>(PreviewFrame::Create({record}, nullptr));
    // The session may have advanced during the long poll.
    const Json status =
        BuildSessionStatus(GetDashboard(*session), session->record().value_or(record));
    HttpResponse response{.body = SerialiseJson(status) + "\n",
                          .content_type = "application/octet-stream"};
    if (!preview || preview->serial == viewer.last_serial) return response;
    absl::StrAppend(&response.body, preview->json, "\n");
    for (const PreviewImage& image : preview->images) response.body += image.jpeg;
    return response;
  }

  absl::StatusOr<HttpResponse> HandleEdit(const Tenant& tenant, const HttpRequest& request) const {
    ASSIGN_OR_RETURN(const Edit edit, ParseEdit(request));
    ASSIGN_OR_RETURN(const auto found, FindSession(tenant, request.GetParameter("session")));
    const auto& [session, record] = found;
    ASSIGN_OR_RETURN(const std::string target,
                     GetDashboard(*session).SubmitEdit(edit, record, tenant.quotas().max_targets));
    Log(replica_.options, LogLevel::kInfo, "edit on the dashboard",
        {{"tenant", tenant.name()},
         {"session", record.key.id},
         {"action", kActionNames[static_cast<size_t>(edit.action)]}});
    return HttpResponse{.body = SerialiseJson({{"target", target}}),
                        .content_type = "application/json"};
  }

  Replica& replica_;
  const std::string path_prefix_;
  absl::Mutex mutex_;
  std::map<const Tenant*, int> request_counts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::string GenerateSecretPathPrefix() { return "/" + GenerateRandomId(); }

absl::StatusOr<std::unique_ptr<HttpServer>> StartDashboard(Replica& replica, const Tls& tls,
                                                           std::string path_prefix) {
  HttpServer::Options options{
      .address = *Address::Parse(replica.options.ui),
      .flag = "--ui",
      .max_connections = kMaxConnections,
      .keep_alive = true,
      .max_body_bytes = kMaxBodyBytes,
      .headers = {{"Content-Security-Policy",
                   "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
                   "connect-src 'self'; base-uri 'none'; form-action 'none'; "
                   "frame-ancestors 'none'; require-trusted-types-for 'script'"},
                  {"Cross-Origin-Resource-Policy", "same-origin"},
                  {"Referrer-Policy", "no-referrer"},
                  {"X-Content-Type-Options", "nosniff"},
                  {"Cache-Control", "no-store"}}};
  if (!replica.options.tls_cert.empty())
    options.configure_tls = std::bind_front(&Tls::ConfigureSslContext, &tls);
  const auto dashboard = std::make_shared<Dashboard>(replica, std::move(path_prefix));
  return HttpServer::Start(options, [dashboard](const HttpRequest& request) {
    auto response = dashboard->HandleRequest(request);
    if (response.ok()) return *std::move(response);
    return HttpResponse{ToHttpStatus(response.status().code()),
                        std::string(response.status().message())};
  });
}

}  // namespace epipole::server
