// The part of a snapshot that holds the state of camera fault detection.
#pragma once

#include "server/conversion/snapshot_fields.h"

namespace epipole::conversion {

void WriteHealthStates(const SessionState& state, v1::SessionState& out);
// Sets `state.health` and `state.consistency`. `state.rig` must be set.
void ReadHealthStates(const v1::SessionState& in, const FieldChecker& fields, SessionState& state);

}  // namespace epipole::conversion
