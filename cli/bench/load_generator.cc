#include "cli/bench/load_generator.h"

#include <barrier>
#include <deque>
#include <future>

namespace epipole::cli {
namespace {

// One thread sends and another receives, so that neither polls.
class BenchSession {
 public:
  BenchSession(const BenchClip& clip, const BenchLoad& load) : clip_(clip), load_(load) {}

  absl::Status OpenAndWarmUp(const Backend& backend) {
    v1::OpenSession open = clip_.open_request();
    if (load_.fps) open.set_delivery(v1::DELIVERY_LIVE);
    ASSIGN_OR_RETURN(session_, backend.OpenSession(open));
    for (int i = 0; i < load_.warm_up_frames; ++i)
      RETURN_IF_ERROR(session_->Track(MakeFrameSet(i)).status());
    return absl::OkStatus();
  }

  // A live session sends its first frame set at `start`.
  absl::StatusOr<BenchmarkStats> Run(absl::Time start) {
    auto receiver = std::async(std::launch::async, [&] {
      const absl::Status status = ReceiveResponses();
      const absl::MutexLock lock(mutex_);
      is_finished_ = true;
      return status;
    });
    const absl::Status send_status = SendFrameSets(start);
    session_->Close();
    RETURN_IF_ERROR(receiver.get());
    RETURN_IF_ERROR(send_status);
    return stats_;
  }

 private:
  v1::FrameSet MakeFrameSet(int index) const {
    return clip_.MakeFrameSet(int64_t{index} * load_.stride, load_.stride, *session_);
  }

  absl::Status SendFrameSets(absl::Time start) {
    for (int i = 0; i < load_.frames; ++i) {
      const absl::Time due_time =
          start + absl::Seconds(load_.fps ? 1.0 * i * load_.stride / *load_.fps : 0);
      absl::SleepFor(due_time - absl::Now());
      {
        const auto can_send = [&] {
          return !load_.one_at_a_time || capture_times_.empty() || is_finished_;
        };
        const absl::MutexLock lock(mutex_, absl::Condition(&can_send));
        if (is_finished_ || !rejection_.ok()) break;
      }
      v1::FrameSet frames = MakeFrameSet(load_.warm_up_frames + i);
      {
        const absl::MutexLock lock(mutex_);
        capture_times_.push_back(load_.fps ? due_time : absl::Now());
        stats_.sent_bytes += static_cast<double>(frames.ByteSizeLong());
      }
      RETURN_IF_ERROR(session_->Send(std::move(frames)));
    }
    return absl::OkStatus();
  }

  // Continues after a rejection, because the sender may be waiting for its window.
  absl::Status ReceiveResponses() {
    while (true) {
      ASSIGN_OR_RETURN(const auto response, session_->Receive());
      const absl::MutexLock lock(mutex_);
      if (!response) {
        if (rejection_.ok() && stats_.steps + stats_.skipped < load_.frames)
          return absl::UnavailableError("the server ended the session early");
        return rejection_;
      }
      stats_.last_response_time = absl::Now();
      const absl::Duration latency = stats_.last_response_time - capture_times_.front();
      capture_times_.pop_front();
      if (response->has_rejected()) {
        rejection_.Update(client::ToStatus(response->rejected()));
      } else if (response->has_skipped()) {
        ++stats_.skipped;
      } else {
        stats_.AddResult(response->result());
        stats_.latencies_ms.push_back(absl::ToDoubleMilliseconds(latency));
      }
    }
  }

  const BenchClip& clip_;
  const BenchLoad& load_;
  std::unique_ptr<client::Session> session_;
  absl::Mutex mutex_;
  std::deque<absl::Time> capture_times_;  // Of the pending frame sets.
  absl::Status rejection_;
  bool is_finished_ = false;
  BenchmarkStats stats_;
};

}  // namespace

void BenchmarkStats::AddResult(const v1::FrameResult& result) {
  ++steps;
  for (const v1::TargetResult& target : result.targets()) {
    ++targets;
    for (const v1::ViewResult& view : target.views()) {
      visible_views += view.visibility() == v1::VISIBILITY_VISIBLE ? 1 : 0;
      searched_views += view.inferred() || view.visibility() == v1::VISIBILITY_NO_FRAME ? 0 : 1;
    }
  }
}

void BenchmarkStats::Add(const BenchmarkStats& other) {
  steps += other.steps;
  skipped += other.skipped;
  sent_bytes += other.sent_bytes;
  targets += other.targets;
  visible_views += other.visible_views;
  searched_views += other.searched_views;
  latencies_ms.append_range(other.latencies_ms);
  last_response_time = std::max(last_response_time, other.last_response_time);
}

absl::StatusOr<std::vector<BenchmarkStats>> GenerateLoad(const Backend& backend,
                                                         const BenchClip& clip,
                                                         const BenchLoad& load,
                                                         const std::function<void()>& on_start) {
  absl::Time start;
  std::atomic<bool> has_failed = false;
  std::barrier warmed_up(load.sessions, [&]() noexcept {
    on_start();
    start = absl::Now();
  });
  const auto run_session = [&](int index) -> absl::StatusOr<BenchmarkStats> {
    BenchSession session(clip, load);
    const absl::Status status = session.OpenAndWarmUp(backend);
    if (!status.ok()) has_failed = true;
    warmed_up.arrive_and_wait();
    RETURN_IF_ERROR(status);
    if (has_failed) return BenchmarkStats();
    // Separate rigs do not capture in phase.
    const double period_s = load.fps ? load.stride / *load.fps : 0;
    return session.Run(start + absl::Seconds(period_s * index / load.sessions));
  };
  std::vector<std::future<absl::StatusOr<BenchmarkStats>>> runs;
  runs.reserve(load.sessions);
  for (int i = 0; i < load.sessions; ++i)
    runs.push_back(std::async(std::launch::async, run_session, i));
  std::vector<BenchmarkStats> stats(load.sessions);
  for (int i = 0; i < load.sessions; ++i) {
    ASSIGN_OR_RETURN(stats[i], runs[i].get());
  }
  return stats;
}

}  // namespace epipole::cli
