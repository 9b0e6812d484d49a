// The formats of docs/calibration.md. Each `Is` function detects its format by the fields present.
#pragma once

#include <filesystem>

#include "core/base/status.h"
#include "core/calibration/formats/field_reader.h"
#include "core/calibration/formats/import.h"

namespace epipole::calibration {

inline constexpr char kNativeFormat[] = "cameras.json";
inline constexpr char kDltFormat[] = "DLT coefficients";

// `source.path` is a file (its companion intrinsics or extrinsics file is read too), or a directory
// with one file per camera.
absl::StatusOr<ParsedCalibration> ParseCalibration(const CalibrationSource& source);

using nlohmann::json;

// Also matches Pose2Sim files.
bool IsAnipose(const json& document);
absl::StatusOr<ParsedCalibration> ReadAnipose(const json& document);
// Reads the crops of the project's config.toml, if there is one near or above `file`.
absl::Status ReadAniposeCrops(const std::filesystem::path& file, ParsedCalibration& parsed);

bool IsCaliscope(const json& document);
absl::StatusOr<ParsedCalibration> ReadCaliscope(const json& document);

bool IsDltFile(const std::filesystem::path& file);
absl::StatusOr<ParsedCalibration> ReadDlt(const std::filesystem::path& file,
                                          const CalibrationSource& source);

// Both take the result of ReadMatFile.
bool IsMatlab(const json& variables);
absl::StatusOr<ParsedCalibration> ReadMatlab(const json& variables);

bool IsEasyMocap(const json& document);
absl::StatusOr<ParsedCalibration> ReadEasyMocap(const json& document);

bool IsKalibr(const json& document);
absl::StatusOr<ParsedCalibration> ReadKalibr(const json& document);

bool IsMvTrackCalibs(const json& document);
absl::StatusOr<ParsedCalibration> ReadMvTrackCalibs(const json& document);
inline constexpr double kMvTrackMetresPerUnit = 1e-3;
absl::StatusOr<Calibration> ReadMvTrackCamera(const json& entry);

bool IsNvidiaSensors(const json& document);
absl::StatusOr<ParsedCalibration> ReadNvidiaSensors(const json& document);

bool IsProjectionMatrix(const json& document);
absl::StatusOr<ParsedCalibration> ReadProjectionMatrix(const json& document);
// P and -P project identically, so a left-handed world frame is detectable only by cameras that
// face away from the ground plane. Negates y if all cameras of the rig do.
void MakeRightHanded(ParsedCalibration& parsed);

bool IsOpenCv(const json& document);
absl::StatusOr<ParsedCalibration> ReadOpenCv(const json& document);

bool IsOpenCvStereo(const json& document);
absl::StatusOr<ParsedCalibration> ReadOpenCvStereo(const json& document);

bool IsPanoptic(const json& document);
absl::StatusOr<ParsedCalibration> ReadPanoptic(const json& document);

bool IsRos(const json& document);
absl::StatusOr<ParsedCalibration> ReadRos(const json& document);
// The legacy INI format, which is not a supported document syntax and has no pose.
bool IsRosIni(std::string_view text);
// Only a stereo pair has poses. Given all cameras of a rig, marks the left one as posed too.
void SetLeftCameraPose(ParsedCalibration& parsed);

// `head` is the start of `file`, which holds cameras or images, as text or binary. The other file
// is read from the same directory.
bool IsColmap(const std::filesystem::path& file, std::string_view head);
absl::StatusOr<ParsedCalibration> ReadColmap(const std::filesystem::path& file,
                                             std::string_view head);

}  // namespace epipole::calibration
