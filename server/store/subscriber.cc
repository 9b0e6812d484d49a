#include "server/store/subscriber.h"

#include "epipole/v1/state.pb.h"
#include "server/conversion/parse.h"
#include "server/store/schema.h"

namespace epipole::server {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(20);
constexpr absl::Duration kRetryDelay = absl::Milliseconds(250);
constexpr absl::Duration kCheckPeriod = absl::Seconds(1);
constexpr absl::Duration kReplyTimeout = absl::Seconds(4);
// A store that has restarted is empty until the sessions' servers have written them again.
constexpr int kMaxMissCount = 10;

}  // namespace

StoreSubscriber::StoreSubscriber(const ValkeyAddress& address, SessionStore& store, WatchHub& hub,
                                 std::function<bool(const SessionKey&)> is_local)
    : store_(store), hub_(hub), is_local_(std::move(is_local)), valkey_(address) {
  thread_ = std::jthread([this] {
    for (absl::Duration delay; !stopped_.WaitForNotificationWithTimeout(delay);) {
      absl::Status status = UpdateSubscriptions();
      if (status.ok() && !by_channel_.empty()) status = ReceiveMessages();
      if (status.ok() && !by_channel_.empty()) status = CheckLiveness();
      if (!status.ok()) by_channel_.clear();
      if (by_channel_.empty()) valkey_.Close();
      delay = !status.ok()          ? kRetryDelay
              : by_channel_.empty() ? kPollInterval
                                    : absl::ZeroDuration();
    }
  });
}

absl::Status StoreSubscriber::UpdateSubscriptions() {
  if (by_channel_.empty()) last_reply_time_ = absl::Now();
  std::map<std::string, Subscription> requested;
  std::vector<Valkey::Command> commands;
  for (const SessionKey& key : hub_.GetWatchedSessions()) {
    const std::string channel = schema::MakeRecordKey(key);
    if (auto existing = by_channel_.extract(channel)) {
      requested.insert(std::move(existing));
    } else {
      requested[channel] = {key};
      commands.push_back({"SUBSCRIBE", channel});
    }
  }
  for (const auto& [channel, obsolete] : by_channel_) commands.push_back({"UNSUBSCRIBE", channel});
  by_channel_ = std::move(requested);
  return commands.empty() ? absl::OkStatus() : valkey_.Send(commands);
}

absl::Status StoreSubscriber::ReceiveMessages() {
  for (const absl::Time end = absl::Now() + kPollInterval; absl::Now() < end;) {
    ASSIGN_OR_RETURN(const Valkey::Reply reply, valkey_.Receive(kPollInterval));
    if (!reply) break;
    last_reply_time_ = absl::Now();
    const auto items = GetReplyItems(*reply);
    if (items.size() != 3 || GetReplyText(*items[0]) != "message") continue;
    const auto it = by_channel_.find(std::string(GetReplyText(*items[1])));
    if (it == by_channel_.end()) continue;
    if (v1::PublishedResult message; GetReplyText(*items[2]).empty()) {
      hub_.End(it->second.key);
    } else if (conversion::Parse(GetReplyText(*items[2]), message).ok() && message.tracked() >= 0) {
      hub_.Publish(it->second.key, message.result(), message.tracked());
    }
  }
  return absl::OkStatus();
}

absl::Status StoreSubscriber::CheckLiveness() {
  if (absl::Now() < next_check_time_) return absl::OkStatus();
  if (absl::Now() - last_reply_time_ > kReplyTimeout)
    return absl::DeadlineExceededError("the store did not reply to PING");
  for (auto& [channel, watched] : by_channel_) {
    const bool exists = is_local_(watched.key) || store_.Contains(watched.key).value_or(true);
    watched.miss_count = exists ? 0 : watched.miss_count + 1;
    if (watched.miss_count > kMaxMissCount) hub_.End(watched.key, MakeSessionNotFoundError());
  }
  next_check_time_ = absl::Now() + kCheckPeriod;
  return valkey_.Send(std::array{Valkey::Command{"PING"}});
}

}  // namespace epipole::server
