#include "server/monitoring/http_server.h"

// The default of 5 makes a browser's first connections wait a second for a retry.
#define CPPHTTPLIB_LISTEN_BACKLOG 128
#include <fcntl.h>
#include <httplib.h>

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace epipole::server {
namespace {

constexpr size_t kMaxWaitingConnections = 256;
constexpr size_t kMaxRequestsPerConnection = 1000;

std::string GetValueOrEmpty(const std::map<std::string, std::string>& values,
                            const std::string& name) {
  const auto found = values.find(name);
  return found == values.end() ? "" : found->second;
}

HttpRequest ConvertRequest(const httplib::Request& in) {
  HttpRequest out{.is_post = in.method == "POST",
                  .path = in.path,
                  .parameters = {in.params.begin(), in.params.end()},
                  .body = in.body};
  for (const auto& [name, value] : in.headers) out.headers[absl::AsciiStrToLower(name)] = value;
  if (in.ssl == nullptr) return out;
  // In gRPC's order, so that a certificate names the same tenant on both ports.
  const httplib::tls::PeerCert certificate = in.peer_cert();
  for (const auto& name : certificate.sans()) out.certificate_names.push_back(name.value);
  if (std::string name = certificate.subject_cn(); !name.empty()) {
    out.certificate_names.push_back(std::move(name));
  }
  return out;
}

// cpp-httplib stops only after its connections have closed, and does not expose them. A slow client
// could delay shutdown indefinitely.
void ShutDownConnections(const Address& address) {
  const bool is_single_host = address.IsLoopback() && address.IsNumeric();
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    int descriptor = -1;
    if (!absl::SimpleAtoi(entry.path().filename().string(), &descriptor)) continue;
    // The descriptor may be reused concurrently.
    const int socket = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (socket < 0) continue;
    std::string host;
    int port = -1;
    httplib::detail::get_local_ip_and_port(socket, host, port);
    if (port == address.port && (!is_single_host || host == address.GetHostWithoutBrackets())) {
      shutdown(socket, SHUT_RDWR);
    }
    close(socket);
  }
}

// The IPv6 wildcard accepts both families, or only IPv4 on a kernel without IPv6, as in gRPC.
std::string GetHostToBind(const Address& address) {
  if (address.host != "[::]") return address.GetHostWithoutBrackets();
  const int ipv6_socket = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (ipv6_socket < 0) return "0.0.0.0";
  close(ipv6_socket);
  return "::";
}

}  // namespace

std::string HttpRequest::GetHeader(const std::string& name) const {
  return GetValueOrEmpty(headers, name);
}

std::string HttpRequest::GetParameter(const std::string& name) const {
  return GetValueOrEmpty(parameters, name);
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Options& options,
                                                              const Handler& handler) {
  std::unique_ptr<HttpServer> server(new HttpServer);
  if (options.configure_tls) {
    server->http_ = std::make_unique<httplib::SSLServer>([&](httplib::tls::ctx_t context) {
      options.configure_tls(*static_cast<SSL_CTX*>(context));
      return true;
    });
  } else {
    server->http_ = std::make_unique<httplib::Server>();
  }
  httplib::Server& http = *server->http_;
  const httplib::Server::Handler handle_request = [handler](const auto& request, auto& response) {
    HttpResponse result = handler(ConvertRequest(request));
    response.status = result.status;
    response.set_content(std::move(result.body), result.content_type);
  };
  // No pattern with a wildcard: std::regex recurses once for each byte of the path.
  for (const char* pattern : {"/", "/:first", "/:first/:second", "/:first/:second/:third"}) {
    http.Get(pattern, handle_request).Post(pattern, handle_request);
  }
  // The default follows the host's cores, whatever the container's limit.
  http.new_task_queue = [max_threads = options.max_connections] {
    return new httplib::ThreadPool(8, max_threads, kMaxWaitingConnections);
  };
  http.set_default_headers({options.headers.begin(), options.headers.end()});
  http.set_payload_max_length(options.max_body_bytes);
  http.set_keep_alive_max_count(options.keep_alive ? kMaxRequestsPerConnection : 1);
  http.set_tcp_nodelay(true);
  http.set_ipv6_v6only(false);
  // The default, SO_REUSEPORT, would let two servers share the port unnoticed.
  http.set_socket_options([](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });

  const std::string host = GetHostToBind(options.address);
  int port = options.address.port;
  port = port == 0 ? http.bind_to_any_port(host) : (http.bind_to_port(host, port) ? port : -1);
  if (port < 0) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", options.address.host, ":",
                                               options.address.port, "; choose another with ",
                                               options.flag));
  }
  server->address_ = {options.address.host, port};
  server->thread_ = std::thread([&http] { http.listen_after_bind(); });
  http.wait_until_ready();
  return server;
}

HttpServer::~HttpServer() {
  if (!thread_.joinable()) return;
  http_->stop();
  ShutDownConnections(address_);
  thread_.join();
}

std::string HttpServer::address() const { return absl::StrCat(address_.host, ":", address_.port); }

}  // namespace epipole::server
