#include "server/scheduling/load_shedding.h"

#include <gtest/gtest.h>

#include <vector>

namespace epipole::server {
namespace {

std::optional<size_t> SelectAmong(const std::vector<SessionLoad>& sessions) {
  return SelectSessionToShed(sessions, /*overload_latency=*/absl::Seconds(1));
}

TEST(LoadShedding, SelectsHeaviestSessionThenFewestFailovers) {
  EXPECT_EQ(SelectAmong({}), std::nullopt);
  EXPECT_EQ(SelectAmong({{.crop_count = 4}, {.crop_count = 900, .failover_count = 5}}), 1);
  EXPECT_EQ(SelectAmong({{.crop_count = 4, .failover_count = 1}, {.crop_count = 4}}), 1);
}

TEST(LoadShedding, SelectsLighterSessionOnlyIfItsOwnStepsAreLate) {
  const SessionLoad immovable{.crop_count = 900, .supports_failover = false};
  EXPECT_EQ(SelectAmong({immovable}), std::nullopt);
  EXPECT_EQ(SelectAmong({immovable, {.crop_count = 4, .latency = absl::Milliseconds(200)}}),
            std::nullopt);
  EXPECT_EQ(SelectAmong({immovable, {.crop_count = 4, .latency = absl::Seconds(2)}}), 1);
}

}  // namespace
}  // namespace epipole::server
