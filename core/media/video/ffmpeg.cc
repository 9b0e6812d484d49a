#include "core/media/video/ffmpeg.h"

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <mutex>
#include <string_view>
#include <utility>

namespace epipole {
namespace {

thread_local int64_t demuxer_error_count = 0;
thread_local int64_t rtp_loss_count = 0;
constexpr size_t kMaxDecoderErrorBytes = 256;
thread_local std::string decoder_errors;

// `context` is null, or points to a struct whose first member is its class.
void RecordLogMessage(void* context, int level, const char* format, va_list arguments) {
  if (std::string_view(format).starts_with("RTP: missed")) ++rtp_loss_count;
  if (level > AV_LOG_ERROR || context == nullptr) return;
  const AVClass* source = *static_cast<const AVClass**>(context);
  if (source == avformat_get_class()) ++demuxer_error_count;
  if (source == avcodec_get_class() && decoder_errors.size() < kMaxDecoderErrorBytes) {
    std::array<char, kMaxDecoderErrorBytes> text{};
    std::vsnprintf(text.data(), text.size(), format, arguments);
    std::ranges::replace(text, '\n', ' ');
    decoder_errors += text.data();
  }
}

}  // namespace

void InitialiseFfmpeg() {
  static std::once_flag once;
  std::call_once(once, [] {
    av_log_set_level(AV_LOG_QUIET);
    av_log_set_callback(RecordLogMessage);
    avdevice_register_all();
  });
}

int64_t GetDemuxerErrorCount() { return demuxer_error_count; }

int64_t GetRtpLossCount() { return rtp_loss_count; }

std::string TakeDecoderErrors() { return std::exchange(decoder_errors, {}); }

std::string FormatAvError(int error) {
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  return av_make_error_string(text.data(), text.size(), error);
}

}  // namespace epipole
