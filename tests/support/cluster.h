// Real processes on loopback, which keep their addresses when they are killed and started again.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/support/process.h"

namespace epipole {

// Returns a new port on a loopback address derived from the process id, so that concurrent tests
// cannot collide.
std::string AllocateLoopbackAddress();

// The status of a GET from an admin port, or 0.
int GetHttpStatus(const std::string& address, const std::string& path);
std::string FetchMetricsText(const std::string& address);
// The value of one series of /metrics, without its prefix, or NaN.
double FetchMetric(const std::string& address, const std::string& series);

class Daemon {
 public:
  const std::string& address() const { return address_; }
  Process& process() { return *process_; }

  // Returns once the process accepts connections.
  void Start();
  // Returns the exit status.
  int Stop(int signal);

 protected:
  const std::string address_ = AllocateLoopbackAddress();
  const TempDirectory directory_;
  std::vector<std::string> arguments_;

 private:
  std::optional<Process> process_;
};

// The constructors of these classes start the process.
class ReplicaProcess : public Daemon {
 public:
  explicit ReplicaProcess(const std::vector<std::string>& flags = {});
  const std::string& admin() const { return admin_; }
  double GetMetric(const std::string& series) const { return FetchMetric(admin_, series); }

 private:
  const std::string admin_ = AllocateLoopbackAddress();
};

// Persists nothing across a restart. With `tls`, the address is the TLS port.
class ValkeyProcess : public Daemon {
 public:
  explicit ValkeyProcess(const std::vector<std::string>& flags = {}, bool tls = false);
  std::string url() const { return "redis://" + address_; }
  // Returns the output of valkey-cli.
  std::string RunCommand(const std::vector<std::string>& command) const;
};

// With the configuration of deploy/compose.
class NginxProcess : public Daemon {
 public:
  explicit NginxProcess(const std::vector<std::string>& replicas);
};

}  // namespace epipole
