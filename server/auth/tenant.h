#pragma once

#include <cmath>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/base/limits.h"

namespace epipole::server {

struct Quotas {
  int max_sessions = std::numeric_limits<int>::max();  // Per server.
  double max_frames_per_s = INFINITY;                  // Images, per server.
  int max_targets = kMaxTargets;                       // Per session.
  int max_stored_sessions = 1024;
  int max_stored_mib = 256;
};

// A group of callers that share sessions and quotas. Thread-safe.
class Tenant {
 public:
  explicit Tenant(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }
  Quotas quotas() const {
    const absl::MutexLock lock(mutex_);
    return quotas_;
  }
  void set_quotas(const Quotas& quotas) {
    const absl::MutexLock lock(mutex_);
    quotas_ = quotas;
  }

  // Token bucket with a burst of one second. Consumes `frame_count` tokens, and returns the time at
  // which the rate limit allows those frames.
  absl::Time ConsumeTokens(int frame_count, absl::Time now) {
    const absl::MutexLock lock(mutex_);
    return next_allowed_time_ = std::max(next_allowed_time_, now - absl::Seconds(1)) +
                                absl::Seconds(frame_count / quotas_.max_frames_per_s);
  }

 private:
  const std::string name_;
  mutable absl::Mutex mutex_;
  Quotas quotas_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_allowed_time_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

// The credentials that a call presented.
struct Credentials {
  std::string token_sha256;                    // Empty without a token.
  std::vector<std::string> certificate_names;  // From a client certificate verified by TLS.
};

struct Caller {
  std::shared_ptr<Tenant> tenant;
  Credentials credentials;
};

}  // namespace epipole::server
