#pragma once

#include "core/base/status.h"
#include "core/geometry/ground_plane.h"
#include "core/geometry/rig.h"
#include "epipole/v1/rig.pb.h"

namespace epipole::conversion {

v1::Box ToProto(const Box& box);
Box FromProto(const v1::Box& box);

v1::GroundArea ToProto(const GroundArea& area);
GroundArea FromProto(const v1::GroundArea& area);

v1::Rig ToProto(const Rig& rig);
absl::StatusOr<Rig> FromProto(const v1::Rig& proto);

}  // namespace epipole::conversion
