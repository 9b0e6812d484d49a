#pragma once

#include <string>

#include "core/media/video/encoded_picture.h"
#include "epipole/v1/frames.pb.h"

namespace epipole::cli {

// Returns the frame that sends `picture` as it is.
v1::Frame MakeVideoFrame(const std::string& camera, const EncodedPicture& picture,
                         double capture_time_s);

}  // namespace epipole::cli
