#include <ATen/core/Tensor.h>
#include <gmock/gmock.h>

#include <random>

#include "core/model_registry/checkpoint/tensor_index.h"
#include "core/model_registry/checkpoint/weight_file.h"
#include "core/models/random_weights.h"
#include "tests/support/data.h"
#include "tests/support/process.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

auto ThrowsInvalidArgumentWith(const std::string& text) {
  return testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(text));
}

class Checkpoint : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(Process({EPIPOLE_CMAKE, "-E", "chdir", unzipped_.path(), EPIPOLE_CMAKE, "-E", "tar",
                       "xf", file_})
                  .Wait(),
              0);
    checkpoint_root_ = fs::directory_iterator(unzipped_.path())->path();
    pickle_ = ReadFile(checkpoint_root_ / "data.pkl");
    layouts_ = checkpoint::IndexTensors(pickle_);
  }

  // Returns the number of floating-point tensors that equal their seeded random values.
  int CountMatchingTensors(const fs::path& path) const {
    const auto store = OpenWeightFile(path);
    int match_count = 0;
    for (const auto& [name, layout] : layouts_) {
      const at::Tensor tensor = store->Read(name, layout.shape);
      match_count += tensor.equal(models::MakeRandomWeights()->Read(name, layout.shape)) ? 1 : 0;
    }
    return match_count;
  }

  const fs::path file_ = kGoldens / "tiny_checkpoint.pth.tar";
  TempDirectory unzipped_;
  fs::path checkpoint_root_;
  std::string pickle_;
  std::map<std::string, checkpoint::TensorLayout> layouts_;
};

TEST_F(Checkpoint, AppliesStridesAndOffsetsFromZipAndDirectory) {
  EXPECT_EQ(layouts_.size(), 9);
  for (const fs::path& path :
       {file_, fs::path(unzipped_.path()), checkpoint_root_, checkpoint_root_ / "data.pkl"}) {
    EXPECT_EQ(CountMatchingTensors(path), 8) << path;
  }
}

TEST_F(Checkpoint, LoadsWithoutOptimiserEntries) {
  const auto is_needed = [&](const fs::path& entry_path) {
    return std::ranges::any_of(layouts_, [&](const auto& entry) {
      return entry.second.storage_key == entry_path.filename();
    });
  };
  int removed = 0;
  for (const auto& entry_path : fs::directory_iterator(checkpoint_root_ / "data")) {
    removed += !is_needed(entry_path) && fs::remove(entry_path) ? 1 : 0;
  }
  EXPECT_GT(removed, 0);
  EXPECT_EQ(CountMatchingTensors(checkpoint_root_), 8);
}

TEST_F(Checkpoint, ErrorsNameTheCause) {
  const std::string name = layouts_.begin()->first;
  EXPECT_THAT([&] { OpenWeightFile(file_)->Read("absent", {1}); },
              ThrowsInvalidArgumentWith("absent is missing"));
  EXPECT_THAT([&] { OpenWeightFile(file_)->Read(name, {77}); },
              ThrowsInvalidArgumentWith(name + " has shape"));
  const TempDirectory directory;
  EXPECT_THAT([&] { OpenWeightFile(directory.path()); },
              ThrowsInvalidArgumentWith("data.pkl is missing"));
  EXPECT_THAT([&] { OpenWeightFile(directory.Write("half", ReadFile(file_).substr(0, 6000))); },
              ThrowsInvalidArgumentWith("half: is a corrupt or incomplete ZIP"));
  EXPECT_THAT([&] { OpenWeightFile(directory.Write("page", "<html>Please sign in</html>")); },
              ThrowsInvalidArgumentWith("page: is not a file of weights"));
}

TEST_F(Checkpoint, DoesNotExecutePickleCalls) {
  const std::string marker = unzipped_ / "ran";
  const std::string command = "touch " + marker;
  const std::string call =
      "cos\nsystem\nU" + std::string(1, static_cast<char>(command.size())) + command + "\x85R0";
  unzipped_.Write(checkpoint_root_ / "data.pkl", call + pickle_);
  EXPECT_EQ(CountMatchingTensors(checkpoint_root_), 8);
  EXPECT_FALSE(fs::exists(marker));
}

TEST_F(Checkpoint, CorruptionIsRejectedOrHarmless) {
  std::mt19937 random(6);
  const std::string zip = ReadFile(file_);
  int rejected = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const bool zipped = trial % 2 == 0;
    std::string bytes = zipped ? zip : pickle_;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    try {
      const int match_count = CountMatchingTensors(
          unzipped_.Write(zipped ? "file" : checkpoint_root_ / "data.pkl", bytes));
      EXPECT_TRUE(!zipped || match_count == 8) << "a ZIP has checksums";
    } catch (const std::invalid_argument&) {
      ++rejected;
    }
  }
  EXPECT_GT(rejected, 200);
}

}  // namespace
}  // namespace epipole
