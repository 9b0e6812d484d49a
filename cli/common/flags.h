// Flags and validators that several commands share, and sources of flag values.
#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "cli/commands.h"

namespace epipole::cli {

// Unlike CLI::Range, rejects NaN.
inline CLI::Validator MakeRangeValidator(double min, double max) {
  return {[=](const std::string& text) {
            double value = 0;
            const bool in_range = absl::SimpleAtod(text, &value) && value >= min && value <= max;
            return in_range ? "" : absl::StrCat(text, " is not a number from ", min, " to ", max);
          },
          ""};
}

inline CLI::Validator MakeThreadCountValidator() { return CLI::Range(1, 1024); }

inline CLI::Option* AddAreaFlag(CLI::App& command, std::vector<double>& area,
                                const std::string& description) {
  return command.add_option("--area", area, description)
      ->type_name("X0,Y0,X1,Y1")
      ->delimiter(',')
      ->expected(4)
      ->allow_extra_args(false);
}

// Each function sets the flags of `command` that have no value yet, and rejects unknown names.

// PREFIX_MAX_SESSIONS stands for --max-sessions. Commas separate the values of a repeated flag.
absl::Status ReadEnvironment(const std::string& prefix, CLI::App& command);
// TOML, with the flags as keys.
absl::Status ReadConfig(const std::string& path, CLI::App& command);
// As ReadConfig, but parses `text`. `path` is used only in error messages.
absl::Status ReadConfigText(const std::string& path, std::string_view text, CLI::App& command);

}  // namespace epipole::cli
