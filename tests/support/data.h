#pragma once

#include <filesystem>

namespace epipole {

inline const std::filesystem::path kTestData = EPIPOLE_TEST_DATA;
inline const std::filesystem::path kGoldens = kTestData / "mitracker";

}  // namespace epipole
