#include "cli/common/flags.h"

#include <unistd.h>

#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/files.h"
#include "core/parsing/csv_reader.h"

namespace epipole::cli {
namespace {

std::string NormaliseFlagName(std::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", "-"}});
}

absl::Status SetFlagIfUnset(CLI::App& command, std::string_view name,
                            const std::vector<std::string>& values) {
  CLI::Option* option = command.get_option_no_throw("--" + NormaliseFlagName(name));
  if (option == nullptr || option == command.get_help_ptr()) {
    return InvalidArgument("`epipole ", command.get_name(), "` has no flag --",
                           NormaliseFlagName(name));
  }
  if (option->count() > 0) return absl::OkStatus();
  // CLI11 would parse an empty number as 0, and an empty --tenants as no tenants.
  if (std::ranges::contains(values, "") &&
      !absl::StrContains(option->get_description(), "'' for")) {
    return InvalidArgument(absl::AsciiStrToLower(name), " has no value; give one, or leave it out");
  }
  try {
    option->add_result(values)->run_callback();
  } catch (const CLI::ParseError& error) {
    return InvalidArgument(error.what());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadEnvironment(const std::string& prefix, CLI::App& command) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    std::string_view name = variable.first;
    if (!absl::ConsumePrefix(&name, prefix)) continue;
    const CLI::Option* option = command.get_option_no_throw("--" + NormaliseFlagName(name));
    std::vector<std::string> values = {variable.second};
    if (option != nullptr && option->get_expected_max() > 1) {
      values = absl::StrSplit(variable.second, ',');
    }
    RETURN_IF_ERROR(AnnotateStatus(variable.first, SetFlagIfUnset(command, name, values)));
  }
  return absl::OkStatus();
}

absl::Status ReadConfig(const std::string& path, CLI::App& command) {
  ASSIGN_OR_RETURN(const std::string text,
                   AnnotateStatus(path, ReadNormalisedText(path, /*max_mib=*/1)));
  return ReadConfigText(path, text, command);
}

absl::Status ReadConfigText(const std::string& path, std::string_view text, CLI::App& command) try {
  std::istringstream lines{std::string(text)};
  std::set<std::string> keys;
  for (const CLI::ConfigItem& item : CLI::ConfigTOML().from_config(lines)) {
    if (!item.parents.empty()) return InvalidArgument(path, ": it has a table, but must be flat");
    if (!keys.insert(NormaliseFlagName(item.name)).second) {
      return InvalidArgument(path, ": ", item.name, " is given twice");
    }
    if (NormaliseFlagName(item.name) == "config")
      return InvalidArgument(path, ": it cannot name another --config");
    RETURN_IF_ERROR(AnnotateStatus(path, SetFlagIfUnset(command, item.name, item.inputs)));
  }
  return absl::OkStatus();
} catch (const CLI::ParseError& error) {
  return InvalidArgument(path, ": ", error.what());
}

}  // namespace epipole::cli
