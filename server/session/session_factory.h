#pragma once

#include <span>

#include "core/base/thread_pool.h"
#include "server/session/registry.h"

namespace epipole::server {

// Starts a session from the first request of a stream, or ends the stream with an error.
struct SessionFactory {
  const Options& options;
  std::span<const std::unique_ptr<const Tracker>> trackers;
  Metrics& metrics;
  SessionRegistry& registry;
  SessionStore* store;  // Null if there is none.
  ThreadPool& rebuild_pool;

  // May block on the store.
  void OpenSession(const std::shared_ptr<Session>& session) const;
};

}  // namespace epipole::server
