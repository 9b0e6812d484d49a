// Tracks a bright square with the installed client library. Usage: consumer HOST:PORT.
#include <iostream>

#include "clients/cpp/client.h"

namespace {

constexpr int kImageSide = 160;
constexpr int kSquareSide = 30;

epipole::v1::FrameSet MakeFrameSetWithSquare(int number, int x, int y) {
  std::string pixels(size_t{kImageSide} * kImageSide, 40);
  for (int row = y; row < y + kSquareSide; ++row)
    pixels.replace(row * kImageSide + x, kSquareSide, kSquareSide, -1);
  epipole::v1::FrameSet frames;
  frames.set_number(number);
  auto& frame = *frames.add_frames();
  frame.set_camera("door");
  auto& raw = *frame.mutable_raw();
  raw.set_width(kImageSide), raw.set_height(kImageSide), raw.set_data(pixels);
  raw.set_format(epipole::v1::PIXEL_FORMAT_GREY);
  if (number == 0) {
    auto& target = *frames.add_add();
    target.set_id("square");
    auto& box = (*target.mutable_boxes())["door"];
    box.set_x(x), box.set_y(y), box.set_width(kSquareSide), box.set_height(kSquareSide);
  }
  return frames;
}

absl::Status TrackSquare(const std::string& address) {
  epipole::v1::OpenSession open;
  open.mutable_rig()->add_cameras()->set_id("door");
  const auto session = epipole::client::Client(address).Open(open);
  if (!session.ok()) return session.status();
  for (int number = 0; number < 10; ++number) {
    const int x = 40 + 5 * number;
    const auto result = (*session)->Track(MakeFrameSetWithSquare(number, x, 60));
    if (!result.ok()) return result.status();
    if (std::abs(result->targets(0).views(0).box().x() - x) > 4) {
      return absl::InternalError("the square is lost");
    }
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = TrackSquare(argc > 1 ? argv[1] : "");
  std::cout << status << '\n';
  return status.ok() ? 0 : 1;
}
