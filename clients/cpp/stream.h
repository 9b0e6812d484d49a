#pragma once

#include <optional>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "clients/cpp/dialer.h"

namespace epipole::client {

// One Track RPC. One thread drives it, and waits on `mutex` for its events.
class Stream final : public grpc::ClientBidiReactor<v1::TrackRequest, v1::TrackResponse> {
 public:
  explicit Stream(absl::Mutex& mutex) : mutex_(mutex) {}

  // If it succeeds, Finish must follow.
  absl::Status Start(const Dialer& dialer, size_t attempt) {
    auto stub = dialer.Dial(attempt, context_);
    if (!stub.ok()) return stub.status();
    stub_ = *std::move(stub);
    stub_->async()->Track(&context_, this);
    AddHold();
    StartRead(&response_);
    StartCall();
    return absl::OkStatus();
  }

  // These two require `mutex` to be held; the other methods require that it is not.
  bool CanWrite() const { return can_write_; }
  bool CanRead() const { return read_.has_value(); }

  // A null `request` half-closes the stream.
  void Write(std::shared_ptr<const v1::TrackRequest> request) {
    ExchangeLocked(can_write_, false);
    request_ = std::move(request);
    request_ ? StartWrite(request_.get()) : StartWritesDone();
  }

  // Returns nullopt at the end of the stream.
  std::optional<v1::TrackResponse> Read() {
    if (!*ExchangeLocked(read_, std::nullopt)) return std::nullopt;
    v1::TrackResponse response = std::exchange(response_, {});
    StartRead(&response_);
    return response;
  }

  // Waits for the final status. `cancel` must be true unless the stream has ended.
  absl::Status Finish(bool cancel) {
    if (cancel) context_.TryCancel();
    RemoveHold();
    const auto done = [this] { return status_.has_value(); };
    const absl::MutexLock lock(mutex_, absl::Condition(&done));
    return *status_;
  }

 private:
  template <typename Field, typename Value>
  Field ExchangeLocked(Field& field, Value value) {
    const absl::MutexLock lock(mutex_);
    return std::exchange(field, std::move(value));
  }

  void OnReadDone(bool ok) override { ExchangeLocked(read_, ok); }
  void OnWriteDone(bool ok) override { ExchangeLocked(can_write_, ok); }
  void OnDone(const grpc::Status& status) override { ExchangeLocked(status_, ToStatus(status)); }

  absl::Mutex& mutex_;
  std::unique_ptr<v1::TrackerService::Stub> stub_;
  grpc::ClientContext context_;
  std::shared_ptr<const v1::TrackRequest> request_;
  v1::TrackResponse response_;
  bool can_write_ = true;
  std::optional<bool> read_;
  std::optional<absl::Status> status_;
};

}  // namespace epipole::client
