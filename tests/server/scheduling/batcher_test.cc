#include "server/scheduling/batcher.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

namespace epipole::server {
namespace {

using testing::ElementsAre;

TEST(Batcher, MergesItemsOfOneKeyUpToBatchSize) {
  Batcher<int> batcher({.max_items = 4, .batch_size = 8});
  batcher.Push(1, 4);
  batcher.Push(2, 4, {.variant = 1});
  batcher.Push(3, 4);
  batcher.Push(4, 4);
  EXPECT_FALSE(batcher.Push(5));
  EXPECT_THAT(batcher.Pop(), ElementsAre(1, 3));
  EXPECT_THAT(batcher.Pop(), ElementsAre(2));
  EXPECT_THAT(batcher.Pop(), ElementsAre(4));
  batcher.Stop();
  EXPECT_THAT(batcher.Pop(), ElementsAre());
}

TEST(Batcher, PreservesOrderAndSizeLimitForRandomInput) {
  std::mt19937 random(7);
  Batcher<int> batcher({.max_items = 20, .batch_size = 10});
  std::map<int, std::pair<int, int64_t>> queued;  // The size and variant of each item.
  for (int item = 0; item < 2000 || !queued.empty(); ++item) {
    const int size = static_cast<int>(random() % 14) + 1;
    const int64_t variant = random() % 3;
    if (item < 2000 && batcher.Push(item, size, {.variant = variant}))
      queued[item] = {size, variant};
    if (queued.empty() || random() % 2 == 0) continue;
    const std::vector<int> batch = batcher.Pop();
    const int64_t oldest_variant = queued.begin()->second.second;
    int total = 0;
    for (const int popped : batch) {
      const auto expected = std::ranges::find(
          queued, oldest_variant, [](const auto& entry) { return entry.second.second; });
      ASSERT_EQ(popped, expected->first);
      total += expected->second.first;
      queued.erase(expected);
    }
    EXPECT_TRUE(total <= 10 || batch.size() == 1);
  }
}

}  // namespace
}  // namespace epipole::server
