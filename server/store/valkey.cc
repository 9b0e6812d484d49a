#include "server/store/valkey.h"

#include <curl/curl.h>
#include <poll.h>

#include <array>
#include <ranges>

#include "absl/strings/strip.h"
#include "core/base/trust_store.h"

namespace epipole::server {
namespace {

constexpr absl::Duration kIoTimeout = absl::Seconds(1);
// A lower bound on the speed at which the server passes a value through a script.
constexpr size_t kMinCopiedBytesPerMs = 20'000;

absl::Duration ComputeIoTimeout(size_t bytes) {
  return kIoTimeout + absl::Milliseconds(bytes / kMinCopiedBytesPerMs);
}

absl::Status MakeTimeoutError() {
  return absl::DeadlineExceededError("the store does not respond");
}

}  // namespace

size_t CountBytes(std::span<const Valkey::Command> commands) {
  size_t bytes = 0;
  for (const std::string& argument : commands | std::views::join) bytes += argument.size();
  return bytes;
}

absl::StatusOr<ValkeyAddress> ValkeyAddress::Parse(const std::string& url, std::string ca_file) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const auto get_part = [&](CURLUPart part) {
    char* text = nullptr;
    curl_url_get(parsed.get(), part, &text, part == CURLUPART_SCHEME ? 0 : CURLU_URLDECODE);
    const std::unique_ptr<char, decltype(&curl_free)> owned(text, curl_free);
    return std::string(text == nullptr ? "" : text);
  };
  curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), CURLU_NON_SUPPORT_SCHEME);
  const std::string scheme = get_part(CURLUPART_SCHEME);
  const std::string port = get_part(CURLUPART_PORT);
  ValkeyAddress address{scheme == "rediss",
                        absl::StrCat(get_part(CURLUPART_HOST), ":", port.empty() ? "6379" : port),
                        get_part(CURLUPART_USER),
                        get_part(CURLUPART_PASSWORD),
                        std::string(absl::StripPrefix(get_part(CURLUPART_PATH), "/")),
                        std::move(ca_file)};
  if ((scheme != "redis" && !address.tls) || !get_part(CURLUPART_QUERY).empty() ||
      !get_part(CURLUPART_FRAGMENT).empty() ||
      address.database.find_first_not_of("0123456789") != std::string::npos) {
    return InvalidArgument(
        "it must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS, with "
        "the password's special characters as %XX");
  }
  if (!address.tls && !address.ca_file.empty())
    return InvalidArgument("--store-ca needs rediss://");
  if (address.tls && address.ca_file.empty()) address.ca_file = FindTrustStoreFile();
  return address;
}

struct Valkey::Connection {
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl{curl_easy_init(), curl_easy_cleanup};
  std::unique_ptr<redisReader, decltype(&redisReaderFree)> reader{redisReaderCreate(),
                                                                  redisReaderFree};

  bool WaitForEvents(short events, absl::Duration timeout) const {
    pollfd socket{.events = events};
    curl_easy_getinfo(curl.get(), CURLINFO_ACTIVESOCKET, &socket.fd);
    return poll(&socket, 1, static_cast<int>(absl::ToInt64Milliseconds(timeout))) != 0;
  }
};

Valkey::Valkey(ValkeyAddress address) : address_(std::move(address)) {}
Valkey::~Valkey() = default;

void Valkey::Close() { connection_.reset(); }

absl::Status Valkey::CloseWithError(absl::Status status) {
  Close();
  return status;
}

absl::Status Valkey::Connect() {
  connection_ = std::make_unique<Connection>();
  CURL* curl = connection_->curl.get();
  const std::string url =
      absl::StrCat(address_.tls ? "https://" : "http://", address_.host_and_port);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_CONNECT_ONLY, 1L);
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_SSL_ENABLE_ALPN, 0L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 3L);
  if (!address_.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, address_.ca_file.c_str());
  if (const CURLcode code = curl_easy_perform(curl); code != CURLE_OK) {
    if (code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE)
      return CloseWithError(absl::UnavailableError(curl_easy_strerror(code)));
    return CloseWithError(absl::PermissionDeniedError(
        absl::StrCat(curl_easy_strerror(code), "; the trusted certificate authorities are in '",
                     address_.ca_file, "', which --store-ca or SSL_CERT_FILE replaces")));
  }
  std::vector<Command> handshake;
  if (!address_.user.empty() || !address_.password.empty()) {
    handshake.push_back(
        {"AUTH", address_.user.empty() ? "default" : address_.user, address_.password});
  }
  if (!address_.database.empty()) handshake.push_back({"SELECT", address_.database});
  return SendAndReceive(handshake).status();
}

absl::Status Valkey::Send(std::span<const Command> commands) {
  if (!connection_) RETURN_IF_ERROR(Connect());
  const absl::Duration timeout = ComputeIoTimeout(CountBytes(commands));
  for (const Command& command : commands) {
    std::vector<const char*> arguments;
    std::vector<size_t> lengths;
    for (const std::string& argument : command) {
      arguments.push_back(argument.data());
      lengths.push_back(argument.size());
    }
    char* formatted = nullptr;
    const auto size = redisFormatCommandArgv(&formatted, static_cast<int>(arguments.size()),
                                             arguments.data(), lengths.data());
    const std::unique_ptr<char, decltype(&redisFreeCommand)> owned(formatted, redisFreeCommand);
    RETURN_IF_ERROR(SendBytes({formatted, static_cast<size_t>(size)}, timeout));
  }
  return absl::OkStatus();
}

absl::Status Valkey::SendBytes(std::string_view bytes, absl::Duration timeout) {
  for (std::string_view remaining = bytes; !remaining.empty();) {
    size_t sent = 0;
    const CURLcode code =
        curl_easy_send(connection_->curl.get(), remaining.data(), remaining.size(), &sent);
    if (code != CURLE_OK && code != CURLE_AGAIN) {
      return CloseWithError(absl::UnavailableError(curl_easy_strerror(code)));
    }
    if (code == CURLE_AGAIN && !connection_->WaitForEvents(POLLOUT, timeout))
      return CloseWithError(MakeTimeoutError());
    remaining.remove_prefix(sent);
  }
  return absl::OkStatus();
}

absl::StatusOr<Valkey::Reply> Valkey::Receive(absl::Duration timeout) {
  ASSIGN_OR_RETURN(Reply reply, ReadReply(timeout));
  if (!reply || reply->type != REDIS_REPLY_ERROR) return reply;
  const std::string_view text = GetReplyText(*reply);
  if (text.starts_with("OOM")) return reply;
  const bool denied =
      text.starts_with("WRONGPASS") || text.starts_with("NOAUTH") || text.starts_with("NOPERM");
  return CloseWithError(
      {denied ? absl::StatusCode::kPermissionDenied : absl::StatusCode::kUnavailable,
       text.substr(0, text.find(", with args"))});
}

absl::StatusOr<Valkey::Reply> Valkey::ReadReply(absl::Duration timeout) {
  if (!connection_) return absl::UnavailableError("there is no connection");
  while (true) {
    void* parsed = nullptr;
    if (redisReaderGetReply(connection_->reader.get(), &parsed) != REDIS_OK) {
      return CloseWithError(absl::UnavailableError("the reply is not in Valkey's protocol"));
    }
    Reply reply(static_cast<redisReply*>(parsed), freeReplyObject);
    if (reply) return reply;

    std::array<char, 1 << 14> block;
    size_t size = 0;
    const CURLcode code =
        curl_easy_recv(connection_->curl.get(), block.data(), block.size(), &size);
    if (code == CURLE_AGAIN) {
      if (!connection_->WaitForEvents(POLLIN, timeout)) return reply;
    } else if (code != CURLE_OK || size == 0) {
      return CloseWithError(absl::UnavailableError("the store closed the connection"));
    } else {
      redisReaderFeed(connection_->reader.get(), block.data(), size);
    }
  }
}

absl::StatusOr<std::vector<Valkey::Reply>> Valkey::SendAndReceive(std::span<const Command> commands,
                                                                  size_t max_reply_bytes) {
  RETURN_IF_ERROR(Send(commands));
  const absl::Duration timeout = ComputeIoTimeout(CountBytes(commands) + max_reply_bytes);
  std::vector<Reply> replies;
  while (replies.size() < commands.size()) {
    ASSIGN_OR_RETURN(Reply reply, Receive(timeout));
    if (!reply) return CloseWithError(MakeTimeoutError());
    replies.push_back(std::move(reply));
  }
  return replies;
}

absl::StatusOr<std::vector<Valkey::Reply>> Valkey::Run(std::span<const Command> commands,
                                                       size_t max_reply_bytes) {
  const bool was_open = connection_ != nullptr;
  auto replies = SendAndReceive(commands, max_reply_bytes);
  // The server may have restarted since the last use.
  return was_open && absl::IsUnavailable(replies.status())
             ? SendAndReceive(commands, max_reply_bytes)
             : std::move(replies);
}

absl::StatusOr<Valkey::Reply> Valkey::RunAllowingErrorReply(const Command& command) {
  RETURN_IF_ERROR(Send({&command, 1}));
  ASSIGN_OR_RETURN(Reply reply, ReadReply(kIoTimeout));
  if (!reply) return CloseWithError(MakeTimeoutError());
  return reply;
}

}  // namespace epipole::server
