#include "clients/cpp/dialer.h"

#include <grpcpp/create_channel.h>

#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "clients/cpp/loopback.h"

namespace epipole::client {
namespace {

// One address may be a load balancer with several servers behind it.
constexpr size_t kMinImmediateRetries = 3;
constexpr absl::Duration kInitialDelay = absl::Milliseconds(50);
constexpr absl::Duration kMaxDelay = absl::Seconds(1);

absl::Status ReadOptionalFile(const std::string& path, std::string& text) {
  if (path.empty() || std::getline(std::ifstream(path, std::ios::binary), text, '\0')) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(path, " is empty or unreadable"));
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> MakeCredentials(
    const std::optional<Tls>& tls) {
  if (!tls) return grpc::InsecureChannelCredentials();
  if (tls->cert_file.empty() != tls->key_file.empty()) {
    return absl::InvalidArgumentError("cert_file and key_file must be set together");
  }
  grpc::SslCredentialsOptions pem;
  absl::Status read = ReadOptionalFile(tls->ca_file, pem.pem_root_certs);
  read.Update(ReadOptionalFile(tls->cert_file, pem.pem_cert_chain));
  read.Update(ReadOptionalFile(tls->key_file, pem.pem_private_key));
  if (!read.ok()) return read;
  return grpc::SslCredentials(pem);
}

absl::Status AddToken(const Options& options, grpc::ClientContext& context) {
  if (options.token.empty() && options.token_file.empty()) return absl::OkStatus();
  if (!options.tls && !options.insecure) {
    return absl::InvalidArgumentError(
        "the token would be sent in plain text without TLS; enable TLS or set `insecure`");
  }
  std::string text = options.token;
  if (absl::Status read = ReadOptionalFile(options.token_file, text); !read.ok()) return read;
  const std::string_view token =
      absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  if (token.empty() || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("a token must be one word of printable ASCII characters");
  }
  context.AddMetadata("authorization", absl::StrCat("Bearer ", token));
  return absl::OkStatus();
}

}  // namespace

grpc::ChannelArguments ChannelArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(1 << 30);  // For large results and unchunked snapshots.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20000);  // The server allows a ping every 5 s.
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // gRPC's retries would buffer a copy of the first frames.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A DNS name may resolve to many servers.
  arguments.SetServiceConfigJSON(
      R"({"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]})");
  return arguments;
}

absl::Status ToStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

// Proxies report a dead server with any of the first four codes.
bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsInternal(status) || absl::IsUnknown(status) ||
         absl::IsCancelled(status) || absl::IsResourceExhausted(status);
}

absl::StatusOr<std::unique_ptr<v1::TrackerService::Stub>> Dialer::Dial(
    size_t attempt, grpc::ClientContext& context) const {
  if (size() == 0) return absl::InvalidArgumentError("the client has no address");
  if (absl::Status added = AddToken(options, context); !added.ok()) return added;
  if (channel) return v1::TrackerService::NewStub(channel);
  const auto credentials = MakeCredentials(options.tls);
  if (!credentials.ok()) return credentials.status();
  grpc::ChannelArguments arguments = ChannelArguments();
  if (options.tls && !options.tls->server_name.empty()) {
    arguments.SetSslTargetNameOverride(options.tls->server_name);
  }
  const std::string& address = options.addresses[attempt % size()];
  if (IsLoopbackAddress(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return v1::TrackerService::NewStub(grpc::CreateCustomChannel(address, *credentials, arguments));
}

absl::Status Dialer::AnnotateWithAddress(size_t attempt, const absl::Status& status) const {
  if (status.ok() || channel || absl::IsInvalidArgument(status)) return status;
  return {status.code(),
          absl::StrCat("server ", options.addresses[attempt % size()], ": ", status.message())};
}

Backoff::Backoff(size_t addresses, absl::Duration timeout)
    : immediate_retry_count_(static_cast<int>(std::max(addresses, kMinImmediateRetries))),
      deadline_(absl::Now() + timeout) {}

std::optional<absl::Duration> Backoff::GetNextDelay() {
  const int delayed_retry_count = ++failure_count_ - immediate_retry_count_;
  if (delayed_retry_count <= 0) return absl::ZeroDuration();
  if (absl::Now() >= deadline_) return std::nullopt;
  return std::min(kInitialDelay * std::exp2(delayed_retry_count - 1), kMaxDelay) *
         std::uniform_real_distribution(0.5, 1.0)(jitter_);
}

}  // namespace epipole::client
