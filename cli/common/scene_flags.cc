#include "cli/common/scene_flags.h"

#include <CLI/CLI.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cli/common/console.h"
#include "core/base/limits.h"

namespace epipole::cli {
namespace {

double ParseMetresPerUnit(const std::string& unit) {
  static const std::map<std::string, double> known_units = {{"m", 1}, {"cm", 0.01}, {"mm", 0.001}};
  const auto found = known_units.find(absl::AsciiStrToLower(unit));
  if (found != known_units.end()) return found->second;
  double metres = 0;
  if (absl::SimpleAtod(unit, &metres) && metres >= 1e-9 && metres <= 1e9) return metres;
  throw CLI::ValidationError("--units",
                             "it must be m, cm, mm, or the metres in one unit, such as 0.0254");
}

void ParseImageSizeFlag(const std::string& text, CalibrationSource& source) {
  const std::pair<std::string, std::string> sides =
      absl::StrSplit(text, absl::MaxSplits(absl::ByAnyChar("xX"), 1));
  if (!absl::SimpleAtoi(sides.first, &source.width) ||
      !absl::SimpleAtoi(sides.second, &source.height)) {
    throw CLI::ValidationError("--image-size", "it must be WIDTHxHEIGHT, such as 1920x1080");
  }
  if (const absl::Status status = ValidateImageSize(source.width, source.height); !status.ok()) {
    throw CLI::ValidationError("--image-size", std::string(status.message()));
  }
}

const std::map<std::string, Split> kSplits = {{"all", Split::kAll},
                                              {"train", Split::kTrain},
                                              {"val", Split::kValidation},
                                              {"test", Split::kTest}};

}  // namespace

void CalibrationFlags::AddToCommand(CLI::App& command, bool overrides_need_path) {
  CLI::Option* calibration =
      command
          .add_option("--calibration", path,
                      "A calibration in any format, instead of the scene's cameras.json")
          ->type_name("PATH");
  const auto set_units = [this](const std::string& unit) {
    overrides.metres_per_unit = ParseMetresPerUnit(unit);
  };
  const auto set_size = [this](const std::string& text) { ParseImageSizeFlag(text, overrides); };
  CLI::Option* units = command.add_option_function<std::string>(
      "--units", set_units, "The calibration's length unit, or metres per unit");
  CLI::Option* size = command.add_option_function<std::string>(
      "--image-size", set_size, "If neither the calibration nor a recording gives it");
  units->type_name("{m,cm,mm}");
  size->type_name("WIDTHxHEIGHT");
  const auto set_up = [this](const std::string& name) {
    overrides.up = *std::ranges::find(kUpAxes, name, &UpAxis::name);
  };
  std::vector<std::string> axis_names;
  axis_names.reserve(std::size(kUpAxes));
  for (const UpAxis& axis : kUpAxes) axis_names.emplace_back(axis.name);
  command
      .add_option_function<std::string>("--up", set_up,
                                        "The calibration's axis that points up, if it is not z")
      ->transform(CLI::IsMember(axis_names, CLI::ignore_case));
  const auto set_origin = [this](const std::string& name) {
    overrides.pixel_origin = name == "top-left" ? PixelOrigin::kTopLeft : PixelOrigin::kBottomLeft;
  };
  CLI::Option* origin =
      command
          .add_option_function<std::string>("--pixel-origin", set_origin,
                                            "Of DLT coefficients; inferred by default")
          ->check(CLI::IsMember({"top-left", "bottom-left"}));
  if (!overrides_need_path) return;
  origin->needs(calibration);
  units->needs(calibration);
  size->needs(calibration);
}

std::optional<CalibrationSource> CalibrationFlags::GetSource() const {
  if (!path && overrides.up.name == "z") return std::nullopt;
  return MakeSource(path.value_or(""));
}

CalibrationSource CalibrationFlags::MakeSource(const std::filesystem::path& source_path) const {
  CalibrationSource source = overrides;
  source.path = source_path;
  return source;
}

void SplitFlag::AddToCommand(CLI::App& command, const std::string& description) {
  command.add_option("--split", name, description)->check(CLI::IsMember(kSplits));
}

absl::StatusOr<std::vector<LabelledScene>> SplitFlag::SelectScenes(const std::string& path,
                                                                   const std::string& default_split,
                                                                   const SceneFinder& find_scenes) {
  const bool is_explicit = !name.empty();
  if (!is_explicit) name = default_split;
  ASSIGN_OR_RETURN(std::vector<LabelledScene> scenes, find_scenes(kSplits.at(name)));
  if (scenes.empty() && !is_explicit) {
    name = "all";
    ASSIGN_OR_RETURN(scenes, find_scenes(Split::kAll));
  }
  if (scenes.empty()) {
    return InvalidArgument(
        path, ": it has no labels",
        name == "all" ? "" : absl::StrCat(" in a ", name, " split; try --split all"));
  }
  std::vector<std::string> warnings;
  for (const LabelledScene& scene : scenes) warnings.append_range(scene.warnings);
  PrintNotes(scenes.front().scene.messages);
  PrintWarnings(warnings);
  return scenes;
}

}  // namespace epipole::cli
