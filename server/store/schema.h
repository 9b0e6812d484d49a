// What the store holds. The "1" in every key is the version of this layout.
//
//   epipole:1:{TENANT}:ID      a hash of `standing`, `stream`, the epoch's three fields and, until
//                              the session is finished or deleted, `snapshot`, `summary`,
//                              `description`, `tracked` and `lease`; also its results' channel
//   epipole:1:{TENANT}:index   the ids that have a snapshot, scored by when they expire
#pragma once

#include <optional>
#include <string>

#include "server/auth/tenant.h"
#include "server/session/session_record.h"
#include "server/store/valkey.h"

namespace epipole::server::schema {

std::string MakeRecordKey(const SessionKey& key);
std::string MakeIndexKey(const std::string& tenant);

struct WriteOptions {
  absl::Duration ttl;
  absl::Duration lease;  // How long a session counts as attached after a write.
  Quotas quotas;
};

// The command writes `record` and its `snapshot` atomically, unless the stored epoch is newer.
// Without a snapshot, it renews the lease and the TTL of an identical record, or ends the session.
Valkey::Command MakeSaveCommand(const SessionRecord& record, AttachmentState attachment,
                                std::optional<std::string> snapshot, const WriteOptions& options);

enum class SaveOutcome { kSaved, kStaleEpoch, kDeleted, kQuotaExceeded, kRecordMissing };
SaveOutcome ParseSaveOutcome(const redisReply& reply);

// The message is a PublishedResult. The save command publishes an empty one when the session ends.
Valkey::Command MakePublishCommand(const SessionKey& key, const v1::FrameResult& result,
                                   int64_t tracked);

// A health check. It writes, because a read would succeed on a read-only store.
Valkey::Command MakeProbeCommand();

}  // namespace epipole::server::schema
