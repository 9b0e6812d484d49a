#include "core/media/video/video_writer.h"

#include <sys/resource.h>

#include <csignal>
#include <opencv2/core.hpp>

#include "core/media/sources/frame_source.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace epipole {
namespace {

constexpr int kWrittenFrameCount = 10;

cv::Mat MakeWrittenFrame(int index) { return {49, 65, CV_8UC3, cv::Scalar(200, 20.0 * index, 40)}; }

absl::Status WriteTestVideo(const std::filesystem::path& file) {
  VideoWriter writer(file, 29.97);
  for (int i = 0; i < kWrittenFrameCount; ++i) RETURN_IF_ERROR(writer.Write(MakeWrittenFrame(i)));
  return writer.Close();
}

TEST(VideoWriter, FramesAreReadBackInEachContainer) {
  const TempDirectory directory;
  for (const char* name : {"a.mp4", "a.mkv", "a.MOV"}) {
    SCOPED_TRACE(name);
    const std::filesystem::path file = directory / name;
    ValueOrThrow(WriteTestVideo(file));
    const auto sources = ValueOrThrow(OpenSources({&file, 1}, /*fps=*/1));
    EXPECT_NEAR(sources[0]->fps(), 29.97, 1e-3);
    EXPECT_EQ(sources[0]->reported_frame_count(), kWrittenFrameCount);
    for (int i = 0; i < kWrittenFrameCount; ++i) {
      const TimedImage image = ValueOrThrow(sources[0]->ReadNext()).value();
      EXPECT_NEAR(image.time_s, i / 29.97, 1e-3);
      EXPECT_LE(cv::norm(image.pixels, MakeWrittenFrame(i)(cv::Rect(0, 0, 64, 48)), cv::NORM_INF),
                8);
    }
    EXPECT_FALSE(ValueOrThrow(sources[0]->ReadNext()));
    EXPECT_THAT(sources[0]->TakeWarnings(), testing::IsEmpty());
  }
}

TEST(VideoWriter, FailsWhicheverByteCannotBeWritten) {
  const TempDirectory directory;
  rlimit original{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &original), 0);
  const auto original_handler = std::signal(SIGXFSZ, SIG_IGN);
  for (const char* name : {"a.mp4", "a.mkv"}) {
    const std::filesystem::path file = directory / name;
    ValueOrThrow(WriteTestVideo(file));
    const rlim_t size = std::filesystem::file_size(file);
    for (const rlim_t max_size : {rlim_t{0}, size / 2, size - 1}) {
      const rlimit limit{max_size, original.rlim_max};
      setrlimit(RLIMIT_FSIZE, &limit);
      const absl::Status status = WriteTestVideo(file);
      setrlimit(RLIMIT_FSIZE, &original);
      EXPECT_TRUE(absl::IsInternal(status)) << name << " " << max_size;
      EXPECT_THAT(status.message(), testing::HasSubstr(name));
    }
  }
  std::signal(SIGXFSZ, original_handler);
}

}  // namespace
}  // namespace epipole
