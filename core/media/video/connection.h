#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/base/status.h"
#include "core/media/video/capture_clock.h"
#include "core/media/video/certificate_verifier.h"
#include "core/media/video/ffmpeg.h"

namespace epipole::live {

// Returns the current time on the clock that all live timestamps use.
double GetNowSeconds();

// One connection to a camera. Errors never contain the source URL. Permanent errors, such as a
// wrong password, are InvalidArgument. Use it on one thread only, and one at a time there.
class Connection {
 public:
  // Blocking calls return when `is_cancelled` returns true, or after 5 to 10 s without data.
  // `trusted_pem` is as for CertificateVerifier.
  static absl::StatusOr<std::unique_ptr<Connection>> Open(const std::string& source,
                                                          const std::string& trusted_pem,
                                                          std::function<bool()> is_cancelled);

  // Returns the next packet of the first video stream. Its pts is the capture time in microseconds.
  // It is flagged as corrupt after a gap in the RTP sequence numbers, which only UDP checks.
  absl::StatusOr<AvPacketPtr> ReadPacket();
  // Valid after the first packet.
  const AVCodecParameters& codec() const { return *format_->streams[stream_index_]->codecpar; }

 private:
  Connection(const std::string& source, const std::string& trusted_pem,
             std::function<bool()> is_cancelled);
  absl::Status ConvertError(int error) const;

  CertificateVerifier verifier_;
  std::function<bool()> is_cancelled_;
  double deadline_s_ = 0;
  AvInputPtr format_;
  int stream_index_ = -1;
  std::optional<double> last_read_s_;
  CaptureClock clock_;
};

}  // namespace epipole::live
