#include "core/media/video/bit_reader.h"

#include <algorithm>
#include <vector>

namespace epipole {
namespace {

// Pads `bits` to whole bytes, and inserts emulation prevention bytes.
std::string PackNalUnit(const std::vector<bool>& bits) {
  std::string payload((bits.size() + 7) / 8, '\0');
  for (size_t i = 0; i < bits.size(); ++i) {
    if (bits[i]) payload[i / 8] = static_cast<char>(payload[i / 8] | 0x80 >> i % 8);
  }
  payload.erase(payload.find_last_not_of('\0') + 1);
  std::string nal_unit;
  for (const char byte : payload) {
    if (static_cast<uint8_t>(byte) <= 3 && nal_unit.ends_with(std::string_view("\0\0", 2)))
      nal_unit += '\3';
    nal_unit += byte;
  }
  return nal_unit;
}

}  // namespace

BitReader::BitReader(std::string_view nal_unit) {
  constexpr std::string_view kEscapeSequence("\0\0\3", 3);
  std::string_view remaining = nal_unit.substr(0, kMaxBytes);
  for (size_t start = 0; (start = remaining.find(kEscapeSequence)) != remaining.npos;) {
    bytes_ += remaining.substr(0, start + 2);
    remaining.remove_prefix(start + kEscapeSequence.size());
  }
  bytes_ += remaining;
}

void BitReader::SkipBits(int count) {
  position_ += count;
  is_ok_ &= position_ <= 8 * bytes_.size();
}

int64_t BitReader::ReadBits(int count) {
  SkipBits(count);
  int64_t value = 0;
  for (size_t bit = position_ - count; is_ok_ && bit < position_; ++bit)
    value = value << 1 | (static_cast<uint8_t>(bytes_[bit / 8]) >> (7 - bit % 8) & 1);
  return value;
}

int64_t BitReader::ReadCodeNumber() {
  int length = 0;
  while (is_ok_ && !ReadFlag()) is_ok_ &= ++length <= 32;
  const int64_t suffix = ReadBits(length);
  return is_ok_ ? (int64_t{1} << length) - 1 + suffix : 0;
}

int BitReader::ReadGolomb(int max_value) {
  const int64_t value = ReadCodeNumber();
  is_ok_ &= value <= max_value;
  return is_ok_ ? static_cast<int>(value) : 0;
}

int64_t BitReader::ReadSignedGolomb() {
  const int64_t code = ReadCodeNumber();
  return code % 2 == 1 ? (code + 1) / 2 : -code / 2;
}

void BitReader::SkipGolombs(int count) {
  for (; count > 0; --count) ReadCodeNumber();
}

std::string BitReader::ZeroGolombs(std::span<const size_t> positions) {
  std::vector<bool> bits;
  for (position_ = 0; is_ok_ && position_ < 8 * bytes_.size();) {
    const bool is_replaced = std::ranges::binary_search(positions, position_);
    if (is_replaced) SkipGolombs(1);
    bits.push_back(is_replaced || ReadFlag());  // The code of 0 is a single 1.
  }
  return PackNalUnit(bits);
}

std::string BitReader::TruncateAtFlag(size_t position) {
  std::vector<bool> bits;
  is_ok_ = true;
  for (position_ = 0; position_ < position;) bits.push_back(ReadFlag());
  bits.insert(bits.end(), {false, true});  // The second is the stop bit.
  return PackNalUnit(bits);
}

}  // namespace epipole
