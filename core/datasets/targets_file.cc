#include "core/datasets/targets_file.h"

#include <algorithm>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/base/limits.h"
#include "core/parsing/json_object.h"

namespace epipole {
namespace {

absl::StatusOr<Box> MakeBox(const std::vector<double>& numbers) {
  if (numbers.size() != 4) {
    return InvalidArgument("the box has ", numbers.size(),
                           " numbers; it must be x, y, width, height");
  }
  return Box::FromXywh(numbers[0], numbers[1], numbers[2], numbers[3]);
}

// JsonObject::Create, which also adds a warning for each key of `value` that is not in `keys`.
absl::StatusOr<JsonObject> ReadObjectKeys(const nlohmann::json& value,
                                          std::initializer_list<std::string_view> keys,
                                          std::set<std::string>& warnings) {
  ASSIGN_OR_RETURN(JsonObject object, JsonObject::Create(value, keys));
  for (const auto& [key, field] : value.items()) {
    if (std::ranges::contains(keys, NormaliseKey(key), NormaliseKey)) continue;
    warnings.insert(absl::StrCat("the unknown key ",
                                 nlohmann::json(key).dump().substr(0, kMaxIdBytes),
                                 " is ignored; the keys there are ", absl::StrJoin(keys, ", ")));
  }
  return object;
}

absl::Status ReadTarget(const nlohmann::json& entry, TargetSpec& target,
                        std::set<std::string>& warnings) {
  ASSIGN_OR_RETURN(const auto object,
                   ReadObjectKeys(entry, {"id", "boxes", "first_frame", "last_frame"}, warnings));
  ASSIGN_OR_RETURN(const std::string id, object.GetString("id"));
  RETURN_IF_ERROR(ValidateId("target", id));
  target.init.id = id;
  ASSIGN_OR_RETURN(const nlohmann::json* boxes, object.Get("boxes"));
  if (boxes->is_object()) {
    for (const auto& [camera, list] : boxes->items()) {
      if (list.is_null()) continue;
      ASSIGN_OR_RETURN(const auto numbers, AnnotateCamera(camera, FlattenNumbers(list, "the box")));
      ASSIGN_OR_RETURN(const Box box, AnnotateCamera(camera, MakeBox(numbers)));
      target.init.boxes.emplace_back(camera, box);
    }
  }
  if (target.init.boxes.empty()) {
    return InvalidArgument(
        "\"boxes\" must give a box for a camera, as in {\"cam1\": [x, y, w, h]}");
  }
  if (object.Has("first_frame")) {
    ASSIGN_OR_RETURN(target.first_frame, object.GetInt("first_frame"));
  }
  if (object.Has("last_frame")) {
    ASSIGN_OR_RETURN(target.last_frame, object.GetInt("last_frame"));
  }
  if (target.last_frame < target.first_frame)
    return InvalidArgument("last_frame is before first_frame");
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TargetSpec>> ReadTargets(const std::filesystem::path& file,
                                                    std::set<std::string>& warnings) {
  ASSIGN_OR_RETURN(const nlohmann::json document, ReadJsonFile(file));
  ASSIGN_OR_RETURN(const auto object, ReadObjectKeys(document, {"targets"}, warnings));
  ASSIGN_OR_RETURN(const nlohmann::json* entries, object.GetList("targets"));
  if (entries->empty()) return InvalidArgument("\"targets\" is empty");
  std::vector<TargetSpec> targets;
  std::set<std::string> ids;
  for (const nlohmann::json& entry : *entries) {
    TargetSpec& target = targets.emplace_back();
    const absl::Status status = ReadTarget(entry, target, warnings);
    const std::string& id = target.init.id;
    RETURN_IF_ERROR(AnnotateStatus(id.empty() ? absl::StrCat("targets[", targets.size() - 1, "]")
                                              : absl::StrCat("target '", id, "'"),
                                   status));
    if (!ids.insert(id).second) return InvalidArgument("two targets have the id '", id, "'");
  }
  return targets;
}

absl::StatusOr<std::pair<std::string, Box>> ParseBox(std::string_view text, const Rig& rig) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos && rig.cameras.size() > 1) {
    return InvalidArgument("name the camera, as in ", rig.cameras[0].id, "=", text);
  }
  std::vector<double> numbers;
  for (const std::string_view token : absl::StrSplit(text.substr(equals + 1), ',')) {
    if (!absl::SimpleAtod(token, &numbers.emplace_back())) {
      return InvalidArgument("'", token, "' is not a number; write [CAMERA=]X,Y,W,H");
    }
  }
  ASSIGN_OR_RETURN(const Box box, MakeBox(numbers));
  return std::pair(
      equals == std::string_view::npos ? rig.cameras[0].id : std::string(text.substr(0, equals)),
      box);
}

}  // namespace

absl::StatusOr<std::vector<TargetSpec>> ReadTargetsFile(const std::filesystem::path& file,
                                                        std::vector<std::string>* warnings) {
  std::set<std::string> key_warnings;
  ASSIGN_OR_RETURN(auto targets, AnnotateStatus(file.string(), ReadTargets(file, key_warnings)));
  if (warnings == nullptr) return targets;
  for (const std::string& warning : key_warnings)
    warnings->push_back(absl::StrCat(file.string(), ": ", warning));
  return targets;
}

absl::StatusOr<std::vector<TargetSpec>> ParseBoxes(std::span<const std::string> texts,
                                                   const Rig& rig) {
  std::vector<TargetSpec> targets;
  std::set<std::string> cameras;
  for (const std::string& text : texts) {
    ASSIGN_OR_RETURN(auto box, AnnotateStatus(absl::StrCat("--box ", text), ParseBox(text, rig)));
    if (!cameras.insert(box.first).second || targets.empty()) {
      targets.push_back(
          {{targets.empty() ? "target" : absl::StrCat("target", targets.size() + 1)}});
      cameras = {box.first};
    }
    targets.back().init.boxes.push_back(std::move(box));
  }
  return targets;
}

}  // namespace epipole
