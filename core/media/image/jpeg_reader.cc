#include "core/media/image/jpeg_reader.h"

#include <jerror.h>

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "core/base/limits.h"

namespace epipole {
namespace {

constexpr int kMaxJpegScans = 100;
// The entropy decoder reads ahead by up to this many bytes.
constexpr size_t kJpegReadAheadBytes = 8;
// Bytes before a marker that need not be one repeated value. More are the rest of a scan whose
// decoding lost synchronisation and ended early.
constexpr size_t kMaxArbitraryPaddingBytes = 32;

JpegReader& GetJpegReader(j_common_ptr common) {
  return *static_cast<JpegReader*>(common->client_data);
}

}  // namespace

JpegReader::JpegReader(std::string_view bytes) : bytes_(bytes) {
  decoder_.err = jpeg_std_error(&errors_);
  decoder_.client_data = this;
  errors_.error_exit = Abort;
  errors_.emit_message = [](j_common_ptr common, int level) {
    if (level < 0 && !GetJpegReader(common).IsWarningHarmless()) Abort(common);
  };
  progress_.progress_monitor = [](j_common_ptr common) {
    JpegReader& reader = GetJpegReader(common);
    if (reader.decoder_.input_scan_number <= kMaxJpegScans) return;
    std::snprintf(reader.message_.data(), reader.message_.size(), "it has more than %d scans",
                  kMaxJpegScans);
    std::longjmp(reader.abort_point_, 1);  // NOLINT(*-err52-cpp, *-avoid-setjmp-longjmp)
  };
}

JpegReader::~JpegReader() { jpeg_destroy_decompress(&decoder_); }

void JpegReader::Abort(j_common_ptr common) {
  JpegReader& reader = GetJpegReader(common);
  common->err->format_message(common, reader.message_.data());
  std::longjmp(reader.abort_point_, 1);  // NOLINT(*-err52-cpp, *-avoid-setjmp-longjmp)
}

// An error leaves `function` by longjmp, so it must hold no object with a destructor.
template <typename Function>
absl::Status JpegReader::CallLibjpeg(const Function& function) {
  if (setjmp(abort_point_) != 0)  // NOLINT(*-err52-cpp, *-avoid-setjmp-longjmp)
    return InvalidArgument("not a valid JPEG: ", message_.data());
  function();
  return absl::OkStatus();
}

bool JpegReader::IsWarningHarmless() {
  switch (errors_.msg_code) {
    case JWRN_JFIF_MAJOR:
    case JWRN_ADOBE_XFORM:
    case JWRN_NOT_SEQUENTIAL:  // Scan parameters that a sequential JPEG does not use.
      return true;
    case JWRN_EXTRANEOUS_DATA:
      return decoder_.input_scan_number == 0 || IsPadding(errors_.msg_parm.i[0]);
    case JWRN_JPEG_EOF:
      // If more than the end marker is missing, the Huffman decoder warns again.
      return is_reading_rows_ && decoder_.arith_code == FALSE &&
             !std::exchange(has_passed_end_, true);
    default:
      return false;
  }
}

bool JpegReader::IsPadding(size_t skipped_count) {
  // The input is at the marker that follows the skipped bytes.
  const size_t offset = bytes_.size() - (has_passed_end_ ? 0 : decoder_.src->bytes_in_buffer);
  const std::string_view data =
      bytes_.substr(0, offset).substr(std::min(last_padding_offset_, offset));
  last_padding_offset_ = offset;
  if (data.empty()) return true;
  const size_t fill_count = data.size() - (data.find_last_not_of(data.back()) + 1);
  // Fill that was decoded as pixels replaces missing data, as in a partly written buffer.
  if (fill_count > skipped_count + 2 * kJpegReadAheadBytes) return false;
  // The count includes what was read ahead at the restart markers since the last warning.
  size_t restart_count = 0;
  for (size_t i = 0; decoder_.restart_interval != 0 && i + 1 < data.size(); ++i)
    restart_count += data[i] == '\xff' && (data[i + 1] & 0xf8) == JPEG_RST0 ? 1 : 0;
  if (fill_count + kJpegReadAheadBytes >= skipped_count) return true;
  return skipped_count <= kMaxArbitraryPaddingBytes + restart_count * kJpegReadAheadBytes;
}

absl::StatusOr<cv::Size> JpegReader::ReadHeader() {
  RETURN_IF_ERROR(CallLibjpeg([this] {
    jpeg_create_decompress(&decoder_);
    decoder_.progress = &progress_;
    jpeg_mem_src(&decoder_, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
    jpeg_read_header(&decoder_, /*require_image=*/TRUE);
  }));
  RETURN_IF_ERROR(ValidateImageSize(decoder_.image_width, decoder_.image_height));
  return cv::Size(static_cast<int>(decoder_.image_width), static_cast<int>(decoder_.image_height));
}

bool JpegReader::SupportsRegions() const {
  // A lossless JPEG states its predictor in `Ss`.
  if (decoder_.data_precision != 8 || decoder_.progressive_mode != FALSE || decoder_.Ss != 0)
    return false;
  if (decoder_.num_components != 3) return decoder_.num_components == 1;
  const jpeg_component_info* components = decoder_.comp_info;
  const auto is_subsampled_evenly = [&](int jpeg_component_info::* factor) {
    const int luma = components[0].*factor;
    const int chroma = components[1].*factor;
    return chroma == components[2].*factor && luma % chroma == 0 &&
           std::has_single_bit(static_cast<unsigned>(luma));
  };
  return is_subsampled_evenly(&jpeg_component_info::h_samp_factor) &&
         is_subsampled_evenly(&jpeg_component_info::v_samp_factor);
}

absl::StatusOr<cv::Mat> JpegReader::ReadPixels(cv::Rect& region, int reduction) {
  RETURN_IF_ERROR(CallLibjpeg([&] {
    decoder_.out_color_space = JCS_EXT_BGR;
    decoder_.scale_num = 1;
    decoder_.scale_denom = reduction;
    jpeg_start_decompress(&decoder_);
    is_reading_rows_ = true;
    auto x = static_cast<JDIMENSION>(region.x);
    auto width = static_cast<JDIMENSION>(region.width);
    if (width != decoder_.output_width) jpeg_crop_scanline(&decoder_, &x, &width);
    region.x = static_cast<int>(x);
    region.width = static_cast<int>(width);
  }));
  cv::Mat pixels(region.size(), CV_8UC3);
  std::vector<JSAMPROW> rows(pixels.rows);
  for (int y = 0; y < pixels.rows; ++y) rows[y] = pixels.ptr(y);
  RETURN_IF_ERROR(CallLibjpeg([&] {
    if (region.y > 0) jpeg_skip_scanlines(&decoder_, region.y);
    for (size_t y = 0; y < rows.size();)
      y += jpeg_read_scanlines(&decoder_, &rows[y], rows.size() - y);
    if (decoder_.output_scanline == decoder_.output_height) jpeg_finish_decompress(&decoder_);
  }));
  return pixels;
}

}  // namespace epipole
