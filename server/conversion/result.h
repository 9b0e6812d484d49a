#pragma once

#include "core/tracking/track_lifecycle.h"
#include "core/types/step_result.h"
#include "epipole/v1/result.pb.h"

namespace epipole::conversion {

v1::FrameResult ToProto(const StepResult& result);
StepResult FromProto(const v1::FrameResult& proto);

v1::TrackLifecycle ToProto(const TrackLifecycle& lifecycle);
TrackLifecycle FromProto(const v1::TrackLifecycle& proto);

}  // namespace epipole::conversion
