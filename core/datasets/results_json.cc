#include "core/datasets/results_json.h"

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_format.h"
#include "core/base/limits.h"
#include "core/parsing/csv_reader.h"

namespace epipole {
namespace {

constexpr int kResultsJsonVersion = 1;
constexpr int kBoxDecimals = 3;
constexpr int kPositionDecimals = 5;

// The accessors below throw nlohmann::json::exception for a missing key or a wrong type.

absl::StatusOr<double> GetRoundedValue(const nlohmann::json& object, const char* key,
                                       int decimals) {
  ASSIGN_OR_RETURN(const double value, ToCoordinate(object.at(key).get<double>(), key));
  return ParseCsvNumber(absl::StrFormat("%.*f", decimals, value), ',').value_or(value);
}

const nlohmann::json::array_t& GetArray(const nlohmann::json& object, const char* key) {
  return object.at(key).get_ref<const nlohmann::json::array_t&>();
}

absl::Status ReadJsonView(const nlohmann::json& view, int64_t frame, PredictedTrack& track) {
  const auto camera = view.at("camera").get<std::string>();
  RETURN_IF_ERROR(ValidateId("camera", camera));
  PredictedBox predicted{.visible =
                             view.at("visibility").get<std::string>() == "VISIBILITY_VISIBLE"};
  if (const auto box = view.find("box"); box != view.end() && !box->is_null()) {
    Eigen::Vector4d values;
    for (int i = 0; const char* key : {"x", "y", "width", "height"}) {
      ASSIGN_OR_RETURN(values[i++], GetRoundedValue(*box, key, kBoxDecimals));
    }
    if (values.tail<2>().minCoeff() < 0)
      return InvalidArgument("width and height must not be negative");
    predicted.box = Box{values.head<2>(), values.tail<2>()};
  }
  if (track.boxes[camera].try_emplace(frame, predicted).second) return absl::OkStatus();
  return InvalidArgument("camera '", camera, "' has two views of one target; keep one");
}

absl::Status ReadJsonTarget(const nlohmann::json& target, int64_t frame, Results& results) {
  const auto id = target.at("id").get<std::string>();
  RETURN_IF_ERROR(ValidateId("target", id));
  PredictedTrack& track = results.targets[id];
  if (const auto world = target.find("world"); world != target.end() && !world->is_null()) {
    for (int i = 0; const char* key : {"x", "y", "z"}) {
      ASSIGN_OR_RETURN(track.positions[frame][i++],
                       GetRoundedValue(world->at("position"), key, kPositionDecimals));
    }
  }
  for (const nlohmann::json& view : GetArray(target, "views"))
    RETURN_IF_ERROR(ReadJsonView(view, frame, track));
  return absl::OkStatus();
}

absl::Status ReadJsonLine(std::string_view line, std::set<int64_t>& frames, Results& results) try {
  const auto result = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!result.is_object())
    return InvalidArgument("it is not one complete JSON object; the file may be truncated");
  if (const auto version = result.at("format_version").get<double>();
      version != kResultsJsonVersion) {
    return InvalidArgument("format_version is ", version, "; this version of Epipole reads ",
                           kResultsJsonVersion);
  }
  ASSIGN_OR_RETURN(const int64_t frame, ToFrameNumber(result.at("frame").get<double>()));
  if (!frames.insert(frame).second)
    return InvalidArgument("an earlier line has the same frame, ", frame, "; keep one");
  for (const nlohmann::json& target : GetArray(result, "targets"))
    RETURN_IF_ERROR(ReadJsonTarget(target, frame, results));
  return absl::OkStatus();
} catch (const nlohmann::json::exception& error) {
  const std::string_view what = error.what();
  return InvalidArgument("it is not a result of `track`:", what.substr(what.find(']') + 1));
}

}  // namespace

absl::StatusOr<Results> ReadResultsJsonLines(const std::filesystem::path& file) {
  Results results;
  std::set<int64_t> frames;
  RETURN_IF_ERROR(ForEachCsvLine(
      file, [&](std::string_view line, int64_t) { return ReadJsonLine(line, frames, results); }));
  return results;
}

}  // namespace epipole
