// The C++ client of Epipole's servers. docs/api.md has an example.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "clients/cpp/session.h"

namespace epipole::client {

// Thread-safe. Its sessions may outlive it. Nothing is sent until the first call.
class Client {
 public:
  explicit Client(Options options) : dialer_{std::move(options)} {}
  // `address` is HOST:PORT. Connects without TLS.
  explicit Client(const std::string& address) : Client(Options{.addresses = {address}}) {}
  // Uses `channel`, which must be created with ChannelArguments(), instead of `options.addresses`.
  Client(std::shared_ptr<grpc::Channel> channel, Options options)
      : dialer_{std::move(options), std::move(channel)} {}

  absl::StatusOr<std::unique_ptr<Session>> Open(v1::OpenSession open) const;
  // Resumes from a snapshot, from Session::checkpoint(), or from the servers' store by session id.
  // The last two detach any client that is still attached to the session.
  absl::StatusOr<std::unique_ptr<Session>> Resume(v1::ResumeSession resume) const;

  // Calls `on_result` with each result of a session, until the session ends or it returns false.
  absl::Status Watch(const std::string& session_id,
                     const std::function<bool(const v1::WatchResponse&)>& on_result) const;

  // Merges the sessions of all addresses.
  absl::StatusOr<v1::ListSessionsResponse> ListSessions() const;
  absl::StatusOr<v1::GetSessionResponse> GetSession(const std::string& session_id) const;
  absl::Status DeleteSession(const std::string& session_id) const;
  absl::StatusOr<v1::ListModelsResponse> ListModels() const;

 private:
  Dialer dialer_;
};

}  // namespace epipole::client
