#include "server/scheduling/view_budget_controller.h"

#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

// Eight cameras send every 30 ms. Returns the number of steps that delayed the next one.
int SimulateSteps(server::ViewBudgetController& controller, absl::Duration latency_per_view,
                  absl::Time& now) {
  const absl::Duration period = absl::Milliseconds(30);
  int late_count = 0;
  for (int step = 0; step < 200; ++step, now += period) {
    const absl::Duration latency =
        latency_per_view * (controller.budget() > 0 ? controller.budget() : 8);
    late_count += latency > period ? 1 : 0;
    controller.Update({now, now + latency, latency > period, 8});
  }
  return late_count;
}

TEST(ViewBudgetController, ConvergesToSustainableBudgetAndRemovesLimit) {
  server::ViewBudgetController controller;
  absl::Time now = absl::UnixEpoch();
  EXPECT_LE(SimulateSteps(controller, absl::Milliseconds(7), now), 2);
  EXPECT_EQ(controller.budget(), 4);
  SimulateSteps(controller, absl::Milliseconds(100), now);
  EXPECT_EQ(controller.budget(), 1);
  EXPECT_LE(SimulateSteps(controller, absl::Milliseconds(16), now), 4)
      << "probing for a second view must back off";
  EXPECT_EQ(SimulateSteps(controller, absl::Milliseconds(2), now), 0);
  EXPECT_EQ(controller.budget(), 0);
}

TEST(ViewBudgetController, LaggingLiveSessionDropsViewsBeforeFrames) {
  for (const v1::Delivery delivery : {v1::DELIVERY_LIVE, v1::DELIVERY_LOSSLESS}) {
    TestServer server({}, GetDefaultModel());
    const SyntheticStream source(4);
    const auto session = ValueOrThrow(server.client().Open(source.MakeOpenRequest(delivery)));
    ValueOrThrow(session->Track(source.MakeFrameSet(0)));
    server.SetModelBlocked(true);
    for (const int frame_number : {1, 2}) {
      ValueOrThrow(session->Send(source.MakeFrameSet(frame_number)));
      ASSERT_TRUE(WaitUntil([&] {
        return server.GetMetric("stage_seconds_count{stage=\"decode\"}") > frame_number;
      }));
    }
    server.SetModelBlocked(false);
    const std::vector<v1::TrackResponse> responses = CloseAndDrain(*session);
    const v1::FrameResult& result = responses.at(1).result();
    const int budget = delivery == v1::DELIVERY_LIVE ? 2 : 0;
    EXPECT_EQ(responses[0].result().targets_size(), 1);
    EXPECT_EQ(result.views_per_step(), budget);
    EXPECT_EQ(std::ranges::count(result.targets().at(0).views(), true, &v1::ViewResult::inferred),
              budget);
  }
}

TEST(ViewBudgetController, RejectsInvalidViewsPerStep) {
  const TestServer server({}, GetDefaultModel());
  v1::OpenSession open = SyntheticStream().MakeOpenRequest();
  open.set_views_per_step(-1);
  EXPECT_TRUE(IsInvalidArgumentWith(server.client().Open(open), {"views_per_step is -1"}));
  open.set_views_per_step(1);
  open.set_no_consensus(true);
  EXPECT_TRUE(IsInvalidArgumentWith(server.client().Open(open), {"views_per_step", "consensus"}));
}

}  // namespace
}  // namespace epipole
