#include "tests/system/chaos/traffic.h"

#include <thread>

#include "tests/support/process.h"

namespace epipole::chaos {
namespace {

constexpr int kClipFrames = 40;

}  // namespace

Clip::Clip(int variant) : variant_(variant) {
  for (int number = 0; number < kClipFrames; ++number) {
    frames_.push_back(stream_.MakeFrameSet(number, 90));
    for (v1::Frame& frame : *frames_.back().mutable_frames()) frame.clear_capture_time_us();
  }
}

v1::FrameSet Clip::MakeFrameSet(int number) const {
  const int last_index = kClipFrames - 1;
  v1::FrameSet frames =
      frames_[last_index - std::abs(number * (1 + variant_) % (2 * last_index) - last_index)];
  frames.set_number(number);
  if (number > 0) frames.clear_add();
  return frames;
}

size_t HashResult(v1::FrameResult result) {
  result.clear_durable();
  return std::hash<std::string>()(result.SerializeAsString());
}

bool Traffic::WaitForProgress() const {
  const std::vector<int> initial_counts(response_counts.begin(), response_counts.end());
  return WaitUntil(
      [&] { return std::ranges::equal(response_counts, initial_counts, std::greater<int>()); });
}

SessionHistory RunSession(const std::string& address, const Clip& clip, double fps,
                          int session_index, Traffic& traffic) {
  SessionHistory history;
  absl::Mutex mutex;
  const auto on_move = [&](const client::Move& move) {
    const absl::MutexLock lock(mutex);
    ++traffic.failover_count;
    history.resumptions.push_back(
        {.opened = absl::Now(), .frames_replayed = move.frames_to_replay});
  };
  const auto opened =
      client::Client({.addresses = {address}, .open_timeout = absl::Minutes(1), .on_move = on_move})
          .Open(clip.MakeOpenRequest());
  history.final_status = opened.status();
  if (!opened.ok()) return history;
  client::Session& session = **opened;

  std::thread sender([&] {
    for (absl::Time due_time = absl::Now();
         !traffic.stop && session.Send(clip.MakeFrameSet(history.sent)).ok();) {
      ++history.sent;
      absl::SleepFor((due_time += absl::Seconds(1 / fps)) - absl::Now());
    }
    session.Close();
  });
  auto response = session.Receive();
  for (; response.ok() && response->has_value(); response = session.Receive()) {
    history.result_hashes.push_back(HashResult((*response)->result()));
    ++traffic.response_counts[session_index];
    if (!(*response)->result().durable()) ++traffic.non_durable_count;
    const absl::MutexLock lock(mutex);
    for (Resumption& resumption : history.resumptions) {
      resumption.caught_up = std::min(resumption.caught_up, absl::Now());
    }
  }
  sender.join();
  history.final_status = response.status();
  return history;
}

}  // namespace epipole::chaos
