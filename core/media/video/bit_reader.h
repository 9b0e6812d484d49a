// The bit syntax that H.264 and H.265 share.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace epipole {

// Reads a NAL unit's payload. Past its end, all reads return 0 and `ok` is false.
class BitReader {
 public:
  static constexpr size_t kMaxBytes = 4096;

  // Removes the emulation prevention bytes from the first kMaxBytes of `nal_unit`.
  explicit BitReader(std::string_view nal_unit);

  // `count` is at most 32.
  int64_t ReadBits(int count);
  bool ReadFlag() { return ReadBits(1) != 0; }
  // The standards' ue(v). A value above `max_value` is an error.
  int ReadGolomb(int max_value = INT32_MAX);
  int64_t ReadSignedGolomb();
  void SkipBits(int count);
  // Signed and unsigned codes have the same length.
  void SkipGolombs(int count);

  bool ok() const { return is_ok_; }
  size_t position() const { return position_; }

  // Returns the NAL unit with 0 for the ue(v) value at each of the ascending bit `positions`.
  std::string ZeroGolombs(std::span<const size_t> positions);
  // Returns the NAL unit up to the flag at bit `position`, which is cleared and becomes its last.
  std::string TruncateAtFlag(size_t position);

 private:
  int64_t ReadCodeNumber();

  std::string bytes_;
  size_t position_ = 0;  // In bits.
  bool is_ok_ = true;
};

}  // namespace epipole
