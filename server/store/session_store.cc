#include "server/store/session_store.h"

#include "absl/strings/numbers.h"
#include "server/conversion/parse.h"
#include "server/store/schema.h"

namespace epipole::server {
namespace {

// Returns "" if `index` is out of range.
std::string_view GetItem(const redisReply& list, size_t index) {
  return index < list.elements ? GetReplyText(*list.element[index]) : "";
}

template <typename Number>
Number ParseItem(const redisReply& list, size_t index) {
  Number number{};
  return absl::SimpleAtoi(GetItem(list, index), &number) ? number : 0;
}

// Uses the store's clock, because the servers' clocks may differ.
bool IsLeaseExpired(const redisReply& time, int64_t lease_ms) {
  return lease_ms / 1000 < ParseItem<int64_t>(time, 0);
}

}  // namespace

absl::StatusOr<std::vector<Valkey::Reply>> SessionStore::RunCommands(
    const std::vector<Valkey::Command>& commands, size_t max_reply_bytes) {
  const absl::MutexLock lock(mutex_);
  if (is_up_) {
    if (auto replies = valkey_.Run(commands, max_reply_bytes); replies.ok()) return replies;
  }
  return absl::UnavailableError("the session store is down");
}

absl::StatusOr<SessionStore::StoredSession> SessionStore::Load(const SessionKey& key) {
  ASSIGN_OR_RETURN(const auto replies, RunCommands({{"HMGET", schema::MakeRecordKey(key),
                                                     "snapshot", "generation", "owner", "attempt"}},
                                                   Valkey::kMaxValueBytes));
  const redisReply& fields = *replies[0];
  StoredSession stored{.snapshot = std::string(GetItem(fields, 0))};
  if (stored.snapshot.empty()) return MakeSessionNotFoundError();
  stored.epoch.set_generation(ParseItem<uint32_t>(fields, 1));
  stored.epoch.set_owner(GetItem(fields, 2));
  stored.epoch.set_attempt(ParseItem<uint32_t>(fields, 3));
  return stored;
}

absl::StatusOr<v1::GetSessionResponse> SessionStore::Describe(const SessionKey& key) {
  ASSIGN_OR_RETURN(
      const auto replies,
      RunCommands({{"TIME"}, {"HMGET", schema::MakeRecordKey(key), "description", "lease"}}));
  const redisReply& fields = *replies[1];
  if (GetItem(fields, 0).empty()) return MakeSessionNotFoundError();
  v1::GetSessionResponse description;
  RETURN_IF_ERROR(
      AnnotateStatus("the stored session", conversion::Parse(GetItem(fields, 0), description)));
  description.mutable_session()->set_detached(
      IsLeaseExpired(*replies[0], ParseItem<int64_t>(fields, 1)));
  return description;
}

absl::StatusOr<std::map<std::string, v1::SessionInfo>> SessionStore::List(
    const std::string& tenant) {
  ASSIGN_OR_RETURN(const auto index,
                   RunCommands({{"ZRANGE", schema::MakeIndexKey(tenant), "0", "-1"}}));
  std::vector<Valkey::Command> commands = {{"TIME"}};
  for (const redisReply* id : GetReplyItems(*index[0])) {
    commands.push_back({"HMGET", schema::MakeRecordKey({tenant, std::string(GetReplyText(*id))}),
                        "summary", "lease"});
  }
  ASSIGN_OR_RETURN(const auto replies, RunCommands(commands));
  std::map<std::string, v1::SessionInfo> sessions;
  for (const Valkey::Reply& fields : std::span(replies).subspan(1)) {
    v1::SessionInfo info;
    if (GetItem(*fields, 0).empty() || !conversion::Parse(GetItem(*fields, 0), info).ok()) continue;
    info.set_detached(IsLeaseExpired(*replies[0], ParseItem<int64_t>(*fields, 1)));
    sessions[info.session_id()] = info;
  }
  return sessions;
}

absl::StatusOr<bool> SessionStore::Contains(const SessionKey& key) {
  ASSIGN_OR_RETURN(const auto replies,
                   RunCommands({{"HEXISTS", schema::MakeRecordKey(key), "snapshot"}}));
  return replies[0]->integer == 1;
}

absl::Status SessionStore::Delete(const SessionKey& key) {
  return RunCommands({schema::MakeSaveCommand({.key = key}, AttachmentState::kDeleted, std::nullopt,
                                              {.ttl = options_.store_ttl})})
      .status();
}

}  // namespace epipole::server
