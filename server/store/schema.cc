#include "server/store/schema.h"

#include "epipole/v1/state.pb.h"

namespace epipole::server::schema {
namespace {

constexpr std::array kAttachmentStateNames = {"attached", "detached", "finished", "deleted"};
constexpr absl::Duration kFinishedTtl = absl::Minutes(5);  // Longer than any client retries.

// Returns a SaveOutcome. A finished session keeps its epoch, so that a client which lost the last
// responses can still resume it. A deleted session rejects every write.
constexpr std::string_view kSaveScript = R"(
local record, index = KEYS[1], KEYS[2]
local id, standing, generation, owner, attempt, stream, tracked, ttl, lease, max_sessions, max_bytes,
      snapshot, summary, description = unpack(ARGV)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local held_standing, held_generation, held_owner, held_attempt, held_stream, held_tracked, held_lease =
    unpack(redis.call('HMGET', record, 'standing', 'generation', 'owner', 'attempt', 'stream',
                      'tracked', 'lease'))
if held_standing == 'deleted' then return 2 end
if held_standing and standing ~= 'deleted' and stream ~= held_stream then
  local lead = generation - held_generation
  if lead == 0 and owner == held_owner then
    lead = attempt - held_attempt
  elseif lead == 0 and standing == 'attached' and tonumber(held_lease or 0) < now then
    lead = 1  -- Two clients resumed from one checkpoint, and the first one's lease expired.
  end
  if lead <= 0 then return 1 end
end

if standing == 'finished' or standing == 'deleted' then
  redis.call('DEL', record)
  redis.call('ZREM', index, id)
  redis.call('PUBLISH', record, '')
else
  if not snapshot then
    if stream ~= held_stream or tracked ~= held_tracked then return 4 end
  else
    local held_bytes = redis.call('HSTRLEN', record, 'snapshot')
    if held_bytes == 0 or #snapshot > 1.01 * held_bytes then
      local sessions, bytes = 1, #snapshot
      for _, other in ipairs(redis.call('ZRANGEBYSCORE', index, now, '+inf')) do
        if other ~= id then
          sessions = sessions + 1
          bytes = bytes + redis.call('HSTRLEN', record:sub(1, -#id - 1) .. other, 'snapshot')
        end
      end
      if sessions > tonumber(max_sessions) or bytes > tonumber(max_bytes) then return 3 end
    end
    -- A full store rejects only a script's first write, so this one has to be it.
    redis.call('HSET', record, 'snapshot', snapshot, 'summary', summary,
               'description', description, 'tracked', tracked)
  end
  redis.call('ZREMRANGEBYSCORE', index, '-inf', now)
  redis.call('HSET', record, 'lease', standing == 'attached' and now + lease or 0)
  redis.call('ZADD', index, now + ttl, id)
  if redis.call('PTTL', index) < tonumber(ttl) then redis.call('PEXPIRE', index, ttl) end
end
redis.call('HSET', record, 'standing', standing, 'generation', generation, 'owner', owner,
           'attempt', attempt, 'stream', stream)
redis.call('PEXPIRE', record, ttl)
return 0
)";

std::string FormatMilliseconds(absl::Duration duration) {
  return absl::StrCat(absl::ToInt64Milliseconds(duration));
}

}  // namespace

std::string MakeRecordKey(const SessionKey& key) {
  return absl::StrCat("epipole:1:{", key.tenant, "}:", key.id);
}

std::string MakeIndexKey(const std::string& tenant) { return MakeRecordKey({tenant, "index"}); }

Valkey::Command MakeSaveCommand(const SessionRecord& record, AttachmentState attachment,
                                std::optional<std::string> snapshot, const WriteOptions& options) {
  using enum AttachmentState;
  const auto ttl = attachment == kFinished ? std::min(options.ttl, kFinishedTtl) : options.ttl;
  Valkey::Command command = {"EVAL",
                             std::string(kSaveScript),
                             "2",
                             MakeRecordKey(record.key),
                             MakeIndexKey(record.key.tenant),
                             record.key.id,
                             kAttachmentStateNames[std::to_underlying(attachment)],
                             absl::StrCat(record.epoch.generation()),
                             record.epoch.owner(),
                             absl::StrCat(record.epoch.attempt()),
                             record.stream_id,
                             absl::StrCat(record.counts.tracked),
                             FormatMilliseconds(ttl),
                             FormatMilliseconds(options.lease),
                             absl::StrCat(options.quotas.max_stored_sessions),
                             absl::StrCat(int64_t{options.quotas.max_stored_mib} << 20)};
  if (!snapshot) return command;
  const v1::GetSessionResponse description = record.Describe();
  command.push_back(*std::move(snapshot));
  command.push_back(description.session().SerializeAsString());
  command.push_back(description.SerializeAsString());
  return command;
}

SaveOutcome ParseSaveOutcome(const redisReply& reply) {
  return reply.type == REDIS_REPLY_ERROR ? SaveOutcome::kQuotaExceeded
                                         : static_cast<SaveOutcome>(reply.integer);
}

Valkey::Command MakePublishCommand(const SessionKey& key, const v1::FrameResult& result,
                                   int64_t tracked) {
  v1::PublishedResult message;
  *message.mutable_result() = result;
  message.set_tracked(tracked);
  return {"PUBLISH", MakeRecordKey(key), message.SerializeAsString()};
}

Valkey::Command MakeProbeCommand() { return {"SET", "epipole:1:probe", "", "EX", "10"}; }

}  // namespace epipole::server::schema
