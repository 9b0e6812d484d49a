#include "tests/support/cluster.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace epipole {
namespace {

std::pair<std::string, std::string> SplitHostPort(const std::string& address) {
  return absl::StrSplit(address, ':');
}

bool AcceptsConnections(const std::string& address) {
  const auto [host, port] = SplitHostPort(address);
  sockaddr_in target{.sin_family = AF_INET, .sin_port = htons(std::stoi(port))};
  inet_pton(AF_INET, host.c_str(), &target.sin_addr);
  const int socket_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool connected =
      connect(socket_fd, reinterpret_cast<sockaddr*>(&target), sizeof target) == 0;
  close(socket_fd);
  return connected;
}

// Not with cpp-httplib, whose name lookups start threads that crash TSan.
std::pair<int, std::string> HttpGet(const std::string& address, const std::string& path) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  std::string body;
  const curl_write_callback append = [](char* bytes, size_t, size_t size, void* text) {
    static_cast<std::string*>(text)->append(bytes, size);
    return size;
  };
  curl_easy_setopt(curl.get(), CURLOPT_URL, ("http://" + address + path).c_str());
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT, 30L);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, append);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &body);
  curl_easy_perform(curl.get());
  long status = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  return {status, body};
}

}  // namespace

std::string AllocateLoopbackAddress() {
  static std::atomic<int> port = 20000;  // Below the ephemeral port range.
  const int pid = getpid();
  return absl::StrCat("127.", 64 + (pid >> 16), ".", (pid >> 8) & 255, ".", pid & 255, ":", ++port);
}

int GetHttpStatus(const std::string& address, const std::string& path) {
  return HttpGet(address, path).first;
}

std::string FetchMetricsText(const std::string& address) {
  return HttpGet(address, "/metrics").second;
}

double FetchMetric(const std::string& address, const std::string& series) {
  const std::string text = FetchMetricsText(address);
  const std::string key = "\nepipole_" + series + " ";
  const size_t index = text.find(key);
  return index == std::string::npos ? NAN : std::stod(text.substr(index + key.size()));
}

void Daemon::Start() {
  process_.emplace(arguments_);
  WaitUntil([this] { return AcceptsConnections(address_) || process_->HasExited(); });
  if (AcceptsConnections(address_)) return;
  throw std::runtime_error(arguments_[0] + " did not start: " + process_->out() + process_->err());
}

int Daemon::Stop(int signal) {
  process_->SendSignal(signal);
  const int status = process_->Wait();
  process_.reset();
  return status;
}

ReplicaProcess::ReplicaProcess(const std::vector<std::string>& flags) {
  arguments_ = {EPIPOLE_PROGRAM, "serve", "--listen", address_,
                "--admin",       admin_,  "--model",  "sam2"};
  arguments_.insert(arguments_.end(), flags.begin(), flags.end());
  Start();
}

ValkeyProcess::ValkeyProcess(const std::vector<std::string>& flags, bool tls) {
  const auto [host, port] = SplitHostPort(address_);
  arguments_ = {"valkey-server", "--bind", host, "--save", "", "--dir", directory_.path()};
  arguments_.insert(arguments_.end(), {"--protected-mode", "no", "--port", tls ? "0" : port});
  if (tls) arguments_.insert(arguments_.end(), {"--tls-port", port});
  arguments_.insert(arguments_.end(), flags.begin(), flags.end());
  Start();
}

std::string ValkeyProcess::RunCommand(const std::vector<std::string>& command) const {
  const auto [host, port] = SplitHostPort(address_);
  std::vector<std::string> arguments = {"valkey-cli", "-h", host, "-p", port};
  arguments.insert(arguments.end(), command.begin(), command.end());
  Process cli(arguments);
  cli.Wait();
  return cli.out();
}

NginxProcess::NginxProcess(const std::vector<std::string>& replicas) {
  std::string servers;
  for (const std::string& replica : replicas) servers += "server " + replica + " max_fails=0;\n";
  const std::string config =
      absl::StrReplaceAll(ReadFile(EPIPOLE_SOURCE "/deploy/compose/nginx.conf"),
                          {{"server replica1:50051 max_fails=0;", servers},
                           {"server replica2:50051 max_fails=0;", ""},
                           {"listen 50051", "listen " + address_},
                           {"/tmp/", directory_ / ""}});
  arguments_ = {
      "nginx",
      "-e",
      "stderr",
      "-c",
      directory_.Write("nginx.conf", config),
      "-g",
      absl::StrCat("daemon off; master_process off;", geteuid() == 0 ? " user root;" : "")};
  Start();
}

}  // namespace epipole
