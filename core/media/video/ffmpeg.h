// FFmpeg's headers, owning pointers to its objects, and its process-wide state.
#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavdevice/avdevice.h>
#include <libavfilter/avfilter.h>
#include <libavfilter/buffersink.h>
#include <libavfilter/buffersrc.h>
#include <libavformat/avformat.h>
#include <libswscale/swscale.h>
}

#include <cstdint>
#include <memory>
#include <string>

#include "core/base/limits.h"

namespace epipole {

template <auto Free>
struct AvDeleter {
  template <typename Object>
  void operator()(Object* object) const {
    Free(&object);
  }
};

using AvPacketPtr = std::unique_ptr<AVPacket, AvDeleter<av_packet_free>>;
using AvFramePtr = std::unique_ptr<AVFrame, AvDeleter<av_frame_free>>;
using AvCodecPtr = std::unique_ptr<AVCodecContext, AvDeleter<avcodec_free_context>>;
using AvInputPtr = std::unique_ptr<AVFormatContext, AvDeleter<avformat_close_input>>;
using AvScalerPtr = std::unique_ptr<SwsContext, AvDeleter<sws_free_context>>;

// For a decoder's `max_pixels`, which also counts the padding of each row.
inline constexpr int64_t kMaxPaddedPixels = kMaxImagePixels + int64_t{128} * kMaxImageSide;

// Registers the devices and silences the log, whose URLs may contain passwords. Idempotent.
void InitialiseFfmpeg();

// The number of errors that demuxers have logged on this thread. A demuxer that skips corrupt data
// reports it in no other way.
int64_t GetDemuxerErrorCount();
// The number of gaps that the RTP demuxer has logged on this thread.
int64_t GetRtpLossCount();
// Returns and clears the start of the errors that decoders have logged on this thread. The cause of
// a fallback from a hardware decoder is reported in no other way.
std::string TakeDecoderErrors();

std::string FormatAvError(int error);

}  // namespace epipole
