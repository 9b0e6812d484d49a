#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "server/address.h"

struct ssl_ctx_st;
namespace httplib {
class Server;
}

namespace epipole::server {

struct HttpRequest {
  // These return "" if `name` is absent. Header names are in lower case.
  std::string GetHeader(const std::string& name) const;
  std::string GetParameter(const std::string& name) const;

  bool is_post = false;  // Otherwise GET or HEAD.
  std::string path;
  std::map<std::string, std::string> headers;
  std::map<std::string, std::string> parameters;
  std::string body;
  std::vector<std::string> certificate_names;  // From the client certificate that TLS verified.
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
};

// An HTTP server that passes every request to one handler.
class HttpServer {
 public:
  struct Options {
    Address address;
    std::string flag;            // The flag that sets `address`, for errors.
    size_t max_connections = 8;  // Concurrent; a few hundred more may be queued.
    bool keep_alive = false;
    size_t max_body_bytes = 0;
    std::map<std::string, std::string> headers;      // Added to every response.
    std::function<void(ssl_ctx_st&)> configure_tls;  // Null for plain HTTP.
  };
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Options& options,
                                                           const Handler& handler);
  // Waits for the handlers, but for no client.
  ~HttpServer();

  // HOST:PORT, with the bound port.
  std::string address() const;

 private:
  HttpServer() = default;

  std::unique_ptr<httplib::Server> http_;
  Address address_;
  std::thread thread_;
};

}  // namespace epipole::server
