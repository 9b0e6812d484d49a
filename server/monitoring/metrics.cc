#include "server/monitoring/metrics.h"

#include <prometheus/text_serializer.h>

#include "absl/strings/ascii.h"

namespace epipole::server {
namespace {

struct CauseNames {
  std::string_view label, explanation;
};
constexpr std::array<CauseNames, 3> kCauses = {
    {{"stopping", "the server is stopping"},
     {"overloaded", "the server is overloaded"},
     {"device_failed", "the server's device has failed"}}};

constexpr std::pair<std::string_view, double GpuUsage::*> kGpuEngines[] = {
    {"compute", &GpuUsage::kernel_utilisation},
    {"video_decoder", &GpuUsage::video_decoder_utilisation},
    {"jpeg_decoder", &GpuUsage::jpeg_decoder_utilisation}};

prometheus::Labels MakeLabel(const char* name, std::string_view value) {
  return {{name, std::string(value)}};
}

prometheus::Labels MakeStatusLabel(absl::StatusCode code) {
  return MakeLabel("status", absl::AsciiStrToLower(absl::StatusCodeToString(code)));
}

}  // namespace

std::string_view DescribeHandoffCause(HandoffCause cause) {
  return kCauses[std::to_underlying(cause)].explanation;
}

// Every series starts at zero, so that a rate sees its first event.
Metrics::Metrics() {
  auto& stages = AddHistograms("stage_seconds", "Latency by stage.");
  for (size_t i = 0; i < kStageNames.size(); ++i) {
    stages_[i] = &stages.Add(MakeLabel("stage", kStageNames[i]), MakeLog2Buckets(0.00025, 16));
  }
  auto& decoders = AddGauges("video_decoders", "Video decoders, by where they run.");
  video_decoders_ = {&decoders.Add(MakeLabel("device", "cpu")),
                     &decoders.Add(MakeLabel("device", "gpu"))};
  for (const auto& [engine, field] : kGpuEngines) gpu_utilisation_.Add(MakeLabel("engine", engine));
  for (const char* reason : {"bad_image", "bad_request", "internal"}) {
    rejections_.Add(MakeLabel("reason", reason));
  }
  for (const std::string_view source : kSessionSourceNames) opens_.Add(MakeLabel("from", source));
  for (const CauseNames& cause : kCauses) handoffs_.Add(MakeLabel("reason", cause.label));
  using enum absl::StatusCode;
  for (const absl::StatusCode code :
       {kOk, kCancelled, kInvalidArgument, kDeadlineExceeded, kNotFound, kResourceExhausted,
        kFailedPrecondition, kAborted, kInternal, kUnavailable}) {
    stream_ends_.Add(MakeStatusLabel(code));
  }
}

Metrics::Counters& Metrics::AddCounters(const std::string& name, const std::string& help) {
  return prometheus::BuildCounter().Name("epipole_" + name).Help(help).Register(registry_);
}

prometheus::Family<prometheus::Gauge>& Metrics::AddGauges(const std::string& name,
                                                          const std::string& help) {
  return prometheus::BuildGauge().Name("epipole_" + name).Help(help).Register(registry_);
}

prometheus::Gauge& Metrics::AddGauge(const std::string& name, const std::string& help) {
  return AddGauges(name, help).Add({});
}

prometheus::Family<prometheus::Histogram>& Metrics::AddHistograms(const std::string& name,
                                                                  const std::string& help) {
  return prometheus::BuildHistogram().Name("epipole_" + name).Help(help).Register(registry_);
}

prometheus::Histogram::BucketBoundaries Metrics::MakeLog2Buckets(double first, int count) {
  prometheus::Histogram::BucketBoundaries bounds = {first};
  while (std::ssize(bounds) < count) bounds.push_back(2 * bounds.back());
  return bounds;
}

std::string Metrics::SerialiseToText() const {
  if (gpu_monitor_) {
    const GpuUsage usage = gpu_monitor_->ReadUsage();
    gpu_used_bytes_.Set(usage.used_bytes);
    gpu_total_bytes_.Set(usage.total_bytes);
    for (const auto& [engine, field] : kGpuEngines)
      gpu_utilisation_.Add(MakeLabel("engine", engine)).Set(usage.*field);
  }
  return prometheus::TextSerializer().Serialize(registry_.Collect());
}

double Metrics::GetTotalSeconds(Stage stage) const {
  return stages_[std::to_underlying(stage)]->Collect().histogram.sample_sum;
}

void Metrics::CountRejection(std::string_view reason) {
  rejections_.Add(MakeLabel("reason", reason)).Increment();
}

void Metrics::CountStreamEnd(absl::StatusCode code) {
  stream_ends_.Add(MakeStatusLabel(code)).Increment();
}

void Metrics::CountOpenedSession(SessionSource source) {
  opens_.Add(MakeLabel("from", kSessionSourceNames[std::to_underlying(source)])).Increment();
}

void Metrics::CountHandoff(HandoffCause cause) {
  handoffs_.Add(MakeLabel("reason", kCauses[std::to_underlying(cause)].label)).Increment();
}

}  // namespace epipole::server
