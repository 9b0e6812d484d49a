#pragma once

#include <deque>
#include <optional>
#include <set>

#include "core/media/video/container.h"
#include "core/media/video/picture.h"

namespace epipole {

// Gives a recording's pictures their times. Reads the packets from a container, so that it can
// repair their timestamps before they are decoded.
class PacketTimeline {
 public:
  // Reads ahead to measure the frame rate. `default_fps` applies to a bare stream that states none.
  PacketTimeline(Container& container, double default_fps);

  double fps() const { return fps_; }
  // The number of times that the timestamps went backwards, as in joined files.
  int64_t restart_count() const { return restart_count_; }

  // Returns null at the end.
  AvPacketPtr ReadPacket();

  // Returns seconds from the start of the recording, which increase strictly among intact pictures.
  // Call once for each decoded picture, in display order.
  double AssignTime(const Picture& picture);
  // The time of the first packet, whether or not it can be decoded. Valid after AssignTime.
  double video_start_s() const { return video_start_s_; }

 private:
  void ReadAhead(size_t packet_count);
  void DetermineFrameRate(double default_fps);
  std::optional<double> GetTimestamp(const AVPacket& packet) const;
  double CountBareTimestamp(const AVPacket& packet);
  void ClearOutlierTimestamps(AVPacket& packet);
  void RepairDiscontinuity(const AVPacket& packet);
  std::optional<double> PopDisplayTimestamp(const Picture& picture);
  void SetOrigin(double first_picture_s);

  Container& container_;
  std::deque<AvPacketPtr> packets_;  // Read ahead.
  double tick_s_;
  double fps_ = 0;
  bool is_bare_;  // A stream without a container, and so without timestamps.
  // The timestamps are in decoding order, so the n-th picture takes the n-th smallest.
  bool has_decode_order_ = false;
  std::multiset<double> unassigned_s_;

  double next_bare_s_ = 0;
  int64_t previous_pts_ = AV_NOPTS_VALUE;
  int64_t previous_dts_ = AV_NOPTS_VALUE;
  std::optional<double> last_dts_s_;  // With `offset_s_`.
  double offset_s_ = 0;               // Added to the timestamps, to undo restarts.
  int64_t restart_count_ = 0;

  std::optional<double> first_packet_s_;
  double origin_s_ = 0;
  double video_start_s_ = 0;
  std::optional<double> last_timestamp_s_;
  std::optional<double> last_time_s_;
};

}  // namespace epipole
