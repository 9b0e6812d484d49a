#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "server/monitoring/gpu_monitor.h"

namespace epipole::server {

enum class Stage { kDecode, kQueue, kModel, kMemory, kConsensus, kSnapshot, kTotal };
inline constexpr std::array<std::string_view, 7> kStageNames = {
    "decode", "queue", "model", "memory", "consensus", "snapshot", "total"};

enum class SessionSource { kNew, kSnapshot, kStore };
inline constexpr std::array<std::string_view, 3> kSessionSourceNames = {"new", "snapshot", "store"};

enum class HandoffCause { kStopping, kOverloaded, kDeviceFailed };
std::string_view DescribeHandoffCause(HandoffCause cause);

// The metrics of /metrics; see docs/monitoring.md. No label contains client-supplied text.
class Metrics {
 public:
  Metrics();

  // SerialiseToText then reads the GPU's gauges from `monitor`. Call it before that is in use.
  void SetGpuMonitor(GpuMonitor monitor) { gpu_monitor_ = std::move(monitor); }
  std::string SerialiseToText() const;

  void RecordLatency(Stage stage, double seconds) {
    stages_[std::to_underlying(stage)]->Observe(seconds);
  }
  double GetTotalSeconds(Stage stage) const;
  void CountRejection(std::string_view reason);
  void CountStreamEnd(absl::StatusCode code);
  void CountOpenedSession(SessionSource source);
  void CountHandoff(HandoffCause cause);
  prometheus::Gauge& video_decoders(bool on_gpu) { return *video_decoders_[on_gpu ? 1 : 0]; }

 private:
  using Counters = prometheus::Family<prometheus::Counter>;
  Counters& AddCounters(const std::string& name, const std::string& help);
  prometheus::Family<prometheus::Gauge>& AddGauges(const std::string& name,
                                                   const std::string& help);
  prometheus::Gauge& AddGauge(const std::string& name, const std::string& help);
  prometheus::Family<prometheus::Histogram>& AddHistograms(const std::string& name,
                                                           const std::string& help);
  static prometheus::Histogram::BucketBoundaries MakeLog2Buckets(double first, int count);

  prometheus::Registry registry_;
  std::array<prometheus::Histogram*, kStageNames.size()> stages_{};
  std::array<prometheus::Gauge*, 2> video_decoders_{};
  Counters& rejections_ = AddCounters("rejected_frames_total", "Frame sets rejected.");
  Counters& stream_ends_ =
      AddCounters("ended_streams_total", "Track streams ended or rejected, by gRPC status.");
  Counters& opens_ = AddCounters("opened_sessions_total", "Sessions opened, by their source.");
  Counters& handoffs_ = AddCounters("handoffs_total", "Sessions handed off.");
  std::optional<GpuMonitor> gpu_monitor_;
  prometheus::Gauge& gpu_used_bytes_ = AddGauge("gpu_memory_used_bytes", "GPU memory in use.");
  prometheus::Gauge& gpu_total_bytes_ = AddGauge("gpu_memory_total_bytes", "GPU memory, or 0.");
  prometheus::Family<prometheus::Gauge>& gpu_utilisation_ =
      AddGauges("gpu_utilisation", "The fraction of the time that an engine of the GPU is busy.");

 public:
  using Gauge = prometheus::Gauge;
  using Counter = prometheus::Counter;
  Gauge& streams = AddGauge("streams", "Track streams, with a session or not.");
  Gauge& sessions = AddGauge("sessions", "Open sessions.");
  Gauge& max_sessions = AddGauge("max_sessions", "Session slots.");
  Gauge& watchers = AddGauge("watchers", "Watch streams.");
  Gauge& ui_viewers = AddGauge("ui_viewers", "Pages that show a session.");
  Gauge& queue_depth = AddGauge("queue_depth", "Requests without a response.");
  Gauge& occupancy = AddGauge("occupancy", "The fraction of the capacity that is in use.");
  Gauge& overloaded = AddGauge("overloaded", "1 while steps take too long.");
  Gauge& device_failed = AddGauge("device_failed", "1 if the device has failed or hangs.");
  Gauge& store_down = AddGauge("store_down", "1 while the store accepts no writes.");
  Gauge& undurable_sessions =
      AddGauge("undurable_sessions", "Sessions that the store lacks or may evict.");
  Gauge& reload_failing =
      AddGauge("reload_failing", "1 while a certificate or the tenants file cannot be read.");
  Gauge& certificate_expiry =
      AddGauge("certificate_expiry_timestamp_seconds", "When the certificate expires, or 0.");
  prometheus::Counter& failed_memory_updates =
      AddCounters("failed_memory_updates_total", "Memory updates that the device failed.").Add({});
  prometheus::Histogram& batch_crops =
      AddHistograms("batch_crops", "Crops in an inference pass.").Add({}, MakeLog2Buckets(1, 9));
  prometheus::Histogram& batch_sessions =
      AddHistograms("batch_sessions", "Sessions in a batch.").Add({}, MakeLog2Buckets(1, 7));
  Counter& tracked_frames = AddCounters("tracked_frames_total", "Frame sets tracked.").Add({});
  Counter& skipped_frames =
      AddCounters("skipped_frames_total", "Frame sets skipped.").Add({{"reason", "superseded"}});
  Counter& snapshot_bytes =
      AddCounters("snapshot_bytes_total", "Snapshots sent to clients.").Add({});
  Counter& rebuilt_sessions =
      AddCounters("rebuilt_sessions_total", "Sessions resumed with other weights.").Add({});
  Counter& store_writes = AddCounters("store_writes_total", "Records written or renewed.").Add({});
  Counter& ui_shown_frames =
      AddCounters("ui_shown_frames_total", "Frame sets kept for the dashboard.").Add({});
  Counter& ui_images =
      AddCounters("ui_pictures_total", "Images encoded for the dashboard.").Add({});
  Counter& unauthenticated_calls =
      AddCounters("unauthenticated_calls_total", "Calls without valid credentials.").Add({});
};

}  // namespace epipole::server
