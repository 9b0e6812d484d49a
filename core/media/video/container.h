#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "core/base/status.h"
#include "core/media/video/ffmpeg.h"

namespace epipole {

// Demuxes the first video stream of one file. Never opens another file or a URL.
class Container {
 public:
  static absl::StatusOr<std::unique_ptr<Container>> Open(const std::filesystem::path& file);

  const AVFormatContext& format() const { return *format_; }
  const AVStream& stream() const { return *stream_; }
  // Whether the demuxer has this name among its own.
  bool IsFormat(const char* name) const;

  // Returns the next packet that has data, or null at the end.
  AvPacketPtr ReadPacket();

  // Whether the demuxer reported a fault near the packet with this index. Joined files and other
  // harmless faults are reported too.
  bool HasFaultNear(int64_t packet_index) const;
  // Call after the end. Returns why the video ends early, if it does. `period_s` is one frame's.
  std::optional<std::string> FindEarlyEnd(double period_s) const;

 private:
  void RecordPacket(AVPacket& packet);
  std::optional<double> GetStatedDuration() const;

  std::unique_ptr<AVIOContext, AvDeleter<avio_closep>> file_;
  AvInputPtr format_;
  AVStream* stream_ = nullptr;
  int64_t packet_count_ = 0;
  std::set<int64_t> fault_indices_;  // `packet_count_` at each fault.
  double end_s_ = 0;                 // Of the packets read, in any stream.
  bool has_partial_packet_ = false;
  int read_error_ = 0;  // The error that ended the reading.
};

}  // namespace epipole
