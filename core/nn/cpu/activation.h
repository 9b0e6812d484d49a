#pragma once

namespace epipole::nn {

enum class Activation { kNone, kRelu, kGelu };

}  // namespace epipole::nn
