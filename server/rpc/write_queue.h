#pragma once

#include <grpcpp/server_context.h>

#include <deque>
#include <generator>
#include <optional>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace epipole::server {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// The write side of a reactor. Thread-safe. Enforces gRPC's rules: one write at a time, exactly one
// Finish, never during a write, and no operation after it.
template <typename Reactor, typename Message>
class WriteQueue {
 public:
  WriteQueue(Reactor& reactor, grpc::CallbackServerContext& context)
      : reactor_(reactor), context_(context) {}

  // NOLINTNEXTLINE(performance-unnecessary-value-param): ByteBuffer alone cannot be moved.
  void Send(Message message) { Enqueue({std::move(message)}); }

  // `messages` must yield at least one. It is advanced after each write, and counts once in `size`.
  void Send(std::generator<Message> messages) {
    auto sequence = std::make_unique<Sequence>(std::move(messages));
    Enqueue({*sequence->position, std::move(sequence)});
  }

  size_t size() const {
    const absl::MutexLock lock(mutex_);
    return messages_.size();
  }

  // An OK `status` flushes the queue first; an error drops all but the message being written.
  void End(const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    if (final_status_) return;
    final_status_ = status;
    if (messages_.empty()) {
      reactor_.Finish(ToGrpc(status));
    } else if (!status.ok()) {
      messages_.resize(1);
      messages_.front().sequence.reset();
    }
  }

  // Cancels the call if End was called and the client has still not read the queued messages.
  void CancelIfStalled() {
    const absl::MutexLock lock(mutex_);
    if (final_status_ && !messages_.empty()) context_.TryCancel();
  }

  // Starts another operation, unless the stream is ending.
  template <typename Operation>
  void RunIfOpen(const Operation& operation) {
    const absl::MutexLock lock(mutex_);
    if (!final_status_) operation();
  }

  void OnWriteDone(bool ok) {
    const absl::MutexLock lock(mutex_);
    if (!ok || !messages_.front().Advance()) messages_.pop_front();
    if (!ok) {
      messages_.clear();
      final_status_ = absl::CancelledError("the client disconnected");
    }
    if (!messages_.empty()) {
      reactor_.StartWrite(&messages_.front().message);
    } else if (final_status_) {
      reactor_.Finish(ToGrpc(*final_status_));
    }
  }

 private:
  struct Sequence {
    std::generator<Message> messages;
    std::ranges::iterator_t<std::generator<Message>> position = messages.begin();
  };
  struct Entry {
    Message message;
    std::unique_ptr<Sequence> sequence;  // The source of `message` and its successors, or null.

    // Replaces `message` with its successor. Returns false if it has none.
    bool Advance() {
      if (!sequence || ++sequence->position == std::default_sentinel) return false;
      message = *sequence->position;
      return true;
    }
  };

  void Enqueue(Entry entry) {
    const absl::MutexLock lock(mutex_);
    if (final_status_) return;
    messages_.push_back(std::move(entry));
    if (messages_.size() == 1) reactor_.StartWrite(&messages_.front().message);
  }

  Reactor& reactor_;
  grpc::CallbackServerContext& context_;
  mutable absl::Mutex mutex_;
  std::deque<Entry> messages_ ABSL_GUARDED_BY(mutex_);  // The first is being written.
  std::optional<absl::Status> final_status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace epipole::server
