#pragma once

#include <hiredis/hiredis.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "core/base/status.h"

namespace epipole::server {

struct ValkeyAddress {
  bool tls = false;
  std::string host_and_port;
  std::string user;
  std::string password;
  std::string database;
  std::string ca_file;  // Empty without TLS.

  // Parses redis://[USER[:PASSWORD]@]HOST[:PORT][/DATABASE], or rediss:// for TLS. Error messages
  // never contain `url`. An empty `ca_file` selects FindTrustStoreFile().
  static absl::StatusOr<ValkeyAddress> Parse(const std::string& url, std::string ca_file);
};

// One lazily opened connection to Valkey or Redis. Any failure closes it, including a timeout.
// hiredis implements the protocol, and libcurl the transport, because hiredis lacks TLS.
class Valkey {
 public:
  using Command = std::vector<std::string>;
  using Reply = std::unique_ptr<redisReply, void (*)(void*)>;

  explicit Valkey(ValkeyAddress address);
  ~Valkey();

  // The default of the server's proto-max-bulk-len.
  static constexpr size_t kMaxValueBytes = 512 << 20;

  // Pipelines `commands`, which must be idempotent. Any error reply except OOM fails the call. The
  // timeout is 1 s without progress, plus time for the server to copy the commands and
  // `max_reply_bytes`.
  absl::StatusOr<std::vector<Reply>> Run(std::span<const Command> commands,
                                         size_t max_reply_bytes = 0);
  // Runs a command that the server may forbid. An error reply is returned like any other.
  absl::StatusOr<Reply> RunAllowingErrorReply(const Command& command);

  // The two halves of Run, for a subscriber.
  absl::Status Send(std::span<const Command> commands);
  // Returns null if no reply arrives within `timeout`.
  absl::StatusOr<Reply> Receive(absl::Duration timeout);
  void Close();

 private:
  struct Connection;
  absl::Status Connect();
  absl::Status SendBytes(std::string_view bytes, absl::Duration timeout);
  // As Receive, but returns error replies.
  absl::StatusOr<Reply> ReadReply(absl::Duration timeout);
  absl::StatusOr<std::vector<Reply>> SendAndReceive(std::span<const Command> commands,
                                                    size_t max_reply_bytes = 0);
  absl::Status CloseWithError(absl::Status status);

  const ValkeyAddress address_;
  std::unique_ptr<Connection> connection_;
};

size_t CountBytes(std::span<const Valkey::Command> commands);

inline std::string_view GetReplyText(const redisReply& reply) { return {reply.str, reply.len}; }
inline std::span<redisReply* const> GetReplyItems(const redisReply& reply) {
  return {reply.element, reply.elements};
}

}  // namespace epipole::server
