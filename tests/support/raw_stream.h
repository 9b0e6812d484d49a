#pragma once

#include <grpcpp/create_channel.h>

#include "clients/cpp/dialer.h"

namespace epipole {

// A Track call without the client library, for tests that violate its flow control or protocol.
class RawStream {
 public:
  // With `small_window`, the server sees backpressure soon after the client stops reading.
  explicit RawStream(const std::string& address, bool small_window = false) {
    grpc::ChannelArguments arguments = client::ChannelArguments();
    if (small_window) arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    stub_ = v1::TrackerService::NewStub(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
    stream_ = stub_->Track(&context_);
  }
  ~RawStream() { Cancel(); }

  bool Write(const v1::TrackRequest& request) { return stream_->Write(request); }
  bool Open(v1::OpenSession open) {
    return WriteField(&v1::TrackRequest::mutable_open, std::move(open));
  }
  bool Send(v1::FrameSet set) {
    return WriteField(&v1::TrackRequest::mutable_frames, std::move(set));
  }
  bool RequestSnapshot() { return WriteField(&v1::TrackRequest::mutable_snapshot, {}); }

  // Returns nullopt at the end of the stream.
  std::optional<v1::TrackResponse> Read() {
    v1::TrackResponse response;
    return stream_->Read(&response) ? std::optional(response) : std::nullopt;
  }
  absl::Status Finish() {
    while (Read()) {
    }
    return client::ToStatus(stream_->Finish());
  }
  void Cancel() { context_.TryCancel(); }

 private:
  template <typename Message>
  bool WriteField(Message* (v1::TrackRequest::*field)(), Message message) {
    v1::TrackRequest request;
    *(request.*field)() = std::move(message);
    return Write(request);
  }

  std::unique_ptr<v1::TrackerService::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::TrackRequest, v1::TrackResponse>> stream_;
};

}  // namespace epipole
