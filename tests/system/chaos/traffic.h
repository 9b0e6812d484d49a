#pragma once

#include <atomic>
#include <future>
#include <vector>

#include "tests/support/test_server.h"

namespace epipole::chaos {

// Two targets in two cameras, looped forwards and backwards. Each variant has its own speed.
class Clip {
 public:
  explicit Clip(int variant);
  v1::OpenSession MakeOpenRequest() const { return stream_.MakeOpenRequest(); }
  v1::FrameSet MakeFrameSet(int number) const;

 private:
  SyntheticStream stream_{2, 320, 180, 2};
  int variant_;
  std::vector<v1::FrameSet> frames_;
};

struct Resumption {
  absl::Time opened;
  absl::Time caught_up = absl::InfiniteFuture();  // Time of the first new response.
  int frames_replayed;
};

// Hashes the frame number and every id, box and position, but not `durable`.
size_t HashResult(v1::FrameResult result);

// What the caller of one session observed.
struct SessionHistory {
  int sent = 0;
  std::vector<size_t> result_hashes;  // Small, so that the measured memory is the client library's.
  std::vector<Resumption> resumptions;
  absl::Status final_status;
};

// The state that the sessions share with the thread that injects the faults.
struct Traffic {
  explicit Traffic(int session_count) : response_counts(session_count) {}

  // Waits until every session has received a new response. Returns false on a timeout.
  bool WaitForProgress() const;

  std::vector<std::atomic<int>> response_counts;  // For each session.
  std::atomic<int> failover_count = 0;
  std::atomic<int> non_durable_count = 0;
  std::atomic<bool> stop = false;
};

// Sends at a steady rate until `traffic.stop`, and finishes the session.
SessionHistory RunSession(const std::string& address, const Clip& clip, double fps,
                          int session_index, Traffic& traffic);

}  // namespace epipole::chaos
