#pragma once

#include <map>
#include <thread>

#include "absl/synchronization/notification.h"
#include "server/rpc/watch_hub.h"
#include "server/store/session_store.h"

namespace epipole::server {

// Forwards the results of watched sessions from the store to the hub on its own thread, and ends
// the watchers of sessions that have expired in the store.
class StoreSubscriber {
 public:
  StoreSubscriber(const ValkeyAddress& address, SessionStore& store, WatchHub& hub,
                  std::function<bool(const SessionKey&)> is_local);
  ~StoreSubscriber() { stopped_.Notify(); }

 private:
  struct Subscription {
    SessionKey key;
    int miss_count = 0;  // Consecutive checks that did not find the session.
  };

  absl::Status UpdateSubscriptions();
  absl::Status ReceiveMessages();
  absl::Status CheckLiveness();

  SessionStore& store_;
  WatchHub& hub_;
  const std::function<bool(const SessionKey&)> is_local_;
  Valkey valkey_;
  std::map<std::string, Subscription> by_channel_;
  absl::Time last_reply_time_;
  absl::Time next_check_time_;
  absl::Notification stopped_;
  std::jthread thread_;
};

}  // namespace epipole::server
