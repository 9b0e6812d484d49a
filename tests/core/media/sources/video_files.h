// The ffmpeg program generates the recordings, and is the reference for their pixels.
#pragma once

#include <opencv2/core.hpp>
#include <ranges>

#include "absl/strings/str_split.h"
#include "core/media/sources/frame_source.h"
#include "core/media/video/preview_decoder.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace epipole {

inline constexpr int kClipFrameCount = 60;
// Key frames at 0, 15, 30 and 45, and two B-frames between the others.
inline constexpr char kH264[] = " -c:v libx264 -qp 8 -g 15 -sc_threshold 0 -bf 2 -b_strategy 0 ";

class VideoFiles : public testing::Test {
 protected:
  struct Recording {
    double fps;
    std::vector<TimedImage> images;
    std::vector<int> indices;  // As drawn in the images.
    std::vector<std::string> warnings;
  };

  // Runs `command` in the directory, and returns its output.
  std::string RunShell(const std::string& command) const {
    Process process({"bash", "-ec", absl::StrCat("cd ", directory_.path(), "; ", command)});
    if (process.Wait() != 0) throw std::runtime_error(command + ": " + process.err());
    return process.out();
  }
  std::string RunFfmpeg(const std::string& arguments) const {
    return RunShell("ffmpeg -nostdin -v error -y " + arguments);
  }

  // Writes a 64x48 clip of a moving pattern, below a bar whose brightness gives the frame index.
  void WriteClip(const std::string& name, const std::string& options, int fps = 30) const {
    RunFfmpeg(absl::StrCat("-f lavfi -i \"color=s=64x48:r=", fps, ",trim=end_frame=",
                           kClipFrameCount, ",geq=lum='if(lt(Y,16),20+3*N,128+90*sin((X+N)/3+Y))'",
                           ":cb='if(lt(Y,8),128,90+X)':cr=128\" ", options, " ", name));
  }

  // Overwrites `length` bytes at `offset` in the packet with this index.
  void CorruptPacket(const std::string& name, int index, size_t offset, size_t length) const {
    std::string bytes = ReadFile(directory_ / name);
    bytes.replace(GetPacketOffset(name, index) + offset, length, length, '\x7f');
    directory_.Write(name, bytes);
  }
  size_t GetPacketOffset(const std::string& name, int index) const {
    const std::vector<std::string> offsets = absl::StrSplit(
        RunShell(
            "ffprobe -v quiet -select_streams v -show_entries packet=pos -of default=nw=1:nk=1 " +
            name),
        '\n');
    return std::stoul(offsets.at(index));
  }

  static int DecodeFrameIndex(const cv::Mat& pixels) {
    if (pixels.empty()) return -1;
    const double luma = 16 + cv::mean(pixels(cv::Rect(4, 2, 16, 8)))[1] * 219 / 255;
    return cvRound((luma - 19.3) / 3);  // swscale's fast conversion rounds down.
  }

  // Encoded pictures also get the pixels that a decoder releases from their packets.
  Recording ReadVideo(const std::string& name, VideoOutput output,
                      const std::vector<Camera>& cameras = {},
                      bool calibrated_as_stored = false) const {
    const std::filesystem::path file = directory_ / name;
    const auto sources =
        ValueOrThrow(OpenSources({&file, 1}, /*fps=*/50, cameras, calibrated_as_stored, output));
    Recording recording{sources[0]->fps()};
    PreviewDecoder decoder;
    while (auto image = ValueOrThrow(sources[0]->ReadNext())) {
      if (image->encoded) image->pixels = decoder.DecodePicture(*image->encoded);
      recording.indices.push_back(DecodeFrameIndex(image->pixels));
      recording.images.push_back(*image);
    }
    recording.warnings = sources[0]->TakeWarnings();
    return recording;
  }

  // Returns the decoded recording, and expects the same frames, times and warnings from packets.
  Recording ReadRecording(const std::string& name, const std::vector<Camera>& cameras = {},
                          bool calibrated_as_stored = false) const {
    const Recording expected = ReadVideo(name, VideoOutput::kPixels, cameras, calibrated_as_stored);
    const Recording actual = ReadVideo(name, VideoOutput::kPackets, cameras, calibrated_as_stored);
    EXPECT_EQ(actual.warnings, expected.warnings);
    EXPECT_EQ(actual.images.size(), expected.images.size());
    for (const auto& [forwarded, decoded] : std::views::zip(actual.images, expected.images)) {
      EXPECT_EQ(forwarded.time_s, decoded.time_s);
      EXPECT_EQ(forwarded.lost_frame_count, decoded.lost_frame_count);
      EXPECT_EQ(forwarded.size(), decoded.size());
      EXPECT_EQ(forwarded.pixels.size(), decoded.size());
      if (forwarded.pixels.size() != decoded.size()) break;
      // The conversions to BGR differ. Consecutive frames differ by over 10 levels.
      EXPECT_LT(cv::norm(forwarded.pixels, decoded.pixels, cv::NORM_L1) / 3 / decoded.size().area(),
                3)
          << decoded.time_s;
    }
    return expected;
  }

  // Expects each frame at its index over `fps`, less `start_index` frames.
  static void ExpectTrueTimes(const Recording& recording, double fps, int start_index = 0) {
    EXPECT_NEAR(recording.fps, fps, 0.01);
    for (size_t i = 0; i < recording.images.size(); ++i)
      EXPECT_NEAR(recording.images[i].time_s * fps, recording.indices[i] - start_index, 0.1) << i;
  }

  static std::vector<int> MakeIndices(int first, int end = kClipFrameCount) {
    return {std::from_range, std::views::iota(first, end)};
  }

  // Returns the mean difference between the frames and ffmpeg's. Its scale filter ignores the
  // chroma location unless it is told.
  double CompareWithFfmpeg(const Recording& recording, const std::string& name,
                           const std::string& filter = "scale=in_chroma_loc=left") const {
    std::string expected =
        RunFfmpeg(absl::StrCat("-i ", name, " -vf ", filter, " -pix_fmt bgr24 -f rawvideo -"));
    std::string actual;
    for (const TimedImage& image : recording.images)
      actual.append(image.pixels.ptr<char>(), image.pixels.total() * 3);
    if (actual.size() != expected.size()) return INFINITY;
    const int size = static_cast<int>(actual.size());
    return cv::norm(cv::Mat(1, size, CV_8U, actual.data()),
                    cv::Mat(1, size, CV_8U, expected.data()), cv::NORM_L1) /
           size;
  }

  TempDirectory directory_;
};

}  // namespace epipole
