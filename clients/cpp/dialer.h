#pragma once

#include <memory>
#include <optional>
#include <random>

#include "absl/status/statusor.h"
#include "clients/cpp/options.h"
#include "epipole/v1/service.grpc.pb.h"
#include "grpcpp/support/channel_arguments.h"

namespace epipole::client {

// The settings that a channel to the server needs.
grpc::ChannelArguments ChannelArguments();

absl::Status ToStatus(const grpc::Status& status);
// Returns whether a retry, on this server or another, may succeed.
bool IsTransient(const absl::Status& status);

// Opens a new connection for every call, so that any load balancer can choose a server again.
struct Dialer {
  Options options;
  std::shared_ptr<grpc::Channel> channel;  // If set, it is used instead of `options.addresses`.

  size_t size() const { return channel ? 1 : options.addresses.size(); }
  // Connects to the address at index `attempt % size()`, and adds the token to `context`.
  absl::StatusOr<std::unique_ptr<v1::TrackerService::Stub>> Dial(
      size_t attempt, grpc::ClientContext& context) const;
  // Prefixes an error with the address of `attempt`, unless it is INVALID_ARGUMENT.
  absl::Status AnnotateWithAddress(size_t attempt, const absl::Status& status) const;
};

// Retries immediately until every address was tried, then with exponential delays and jitter.
class Backoff {
 public:
  Backoff(size_t addresses, absl::Duration timeout);

  bool InFirstRound() const { return failure_count_ < immediate_retry_count_; }
  // Call after each failure. Returns nullopt once `timeout` has expired.
  std::optional<absl::Duration> GetNextDelay();

 private:
  int immediate_retry_count_;
  absl::Time deadline_;
  int failure_count_ = 0;
  std::minstd_rand jitter_{std::random_device()()};
};

}  // namespace epipole::client
