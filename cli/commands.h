#pragma once

#include <functional>

#include "absl/status/status.h"

namespace CLI {
class App;
}

namespace epipole::cli {

using Action = std::function<absl::Status()>;

// Each declares a subcommand's flags, and returns what to run once they are parsed.
Action DefineTrackCommand(CLI::App& command);
Action DefineEvalCommand(CLI::App& command);
Action DefineCalibCommand(CLI::App& command);
Action DefineServeCommand(CLI::App& command);
Action DefineSessionsCommand(CLI::App& command);
Action DefineSynthCommand(CLI::App& command);
Action DefineTrainCommand(CLI::App& command);
Action DefineModelsCommand(CLI::App& command);
Action DefineBenchCommand(CLI::App& command);
Action DefineDemoCommand(CLI::App& command);
Action DefineCompletionsCommand(CLI::App& command);

}  // namespace epipole::cli
