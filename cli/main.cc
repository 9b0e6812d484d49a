#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <opencv2/core/utility.hpp>
#include <opencv2/core/utils/logger.hpp>
#include <span>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_replace.h"
#include "cli/commands.h"
#include "core/media/video/source_url.h"
#include "core/nn/runtime/allocator.h"

namespace epipole::cli {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitInvalidInput = 2;

void ConfigureProcess() {
  nn::ConfigureMallocRetention();
  cv::setNumThreads(0);  // The model's worker threads use all cores.
  // Both become write errors.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Library log messages would duplicate this program's errors.
  cv::utils::logging::setLogLevel(cv::utils::logging::LOG_LEVEL_SILENT);
  setenv("OPENCV_FFMPEG_LOGLEVEL", "-8", /*replace=*/0);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverity::kFatal);
}

// Any error may quote an argument, and a URL among those may hold a password.
int ReportFailure(std::span<char* const> arguments, std::string message, int exit_status) {
  std::vector<std::pair<std::string, std::string>> replacements = {{"\n", " "}};
  for (const std::string_view argument : arguments) {
    const size_t scheme_end = argument.find("://");
    if (scheme_end == std::string_view::npos) continue;
    const std::string_view url = argument.substr(scheme_end);
    replacements.emplace_back(url, RedactUrl(url));
  }
  absl::StrReplaceAll(replacements, &message);
  std::cerr << "epipole: " << message << '\n';
  return exit_status;
}

int RunProgram(int argc, char** argv) {
  ConfigureProcess();
  CLI::App app("Tracks objects and people across several calibrated cameras.", "epipole");
  app.set_version_flag("--version", EPIPOLE_VERSION);
  app.require_subcommand(0, 1);
  std::map<const CLI::App*, Action> actions;
  const auto add_command = [&](const char* name, const char* description,
                               Action (*define_command)(CLI::App&)) {
    CLI::App* command = app.add_subcommand(name, description);
    actions[command] = define_command(*command);
  };
  add_command("track", "Track boxed objects or everyone, in recordings or live",
              DefineTrackCommand);
  add_command("eval", "Score results against labels", DefineEvalCommand);
  add_command("calib", "Check a calibration, or convert it from another tool's format",
              DefineCalibCommand);
  add_command("serve", "Run the gRPC service", DefineServeCommand);
  add_command("sessions", "List, inspect, watch and delete the sessions of servers",
              DefineSessionsCommand);
  add_command("synth", "Render random scenes with exact labels", DefineSynthCommand);
  add_command("train", "Train a network, for objects or for crowds", DefineTrainCommand);
  add_command("models", "List, download and convert the models", DefineModelsCommand);
  add_command("bench", "Benchmark the service on a rendered scene", DefineBenchCommand);
  add_command("demo", "Track a rendered scene, and score the result", DefineDemoCommand);
  add_command("completions", "Print a script that completes these commands in a shell",
              DefineCompletionsCommand);

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::CallForHelp();
    const absl::Status status = actions.at(app.get_subcommands().front())();
    if (status.ok()) return 0;
    return ReportFailure({argv, argv + argc}, std::string(status.message()),
                         absl::IsInvalidArgument(status) ? kExitInvalidInput : kExitFailure);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return ReportFailure({argv, argv + argc}, std::string(error.what()) + "; see --help",
                         kExitInvalidInput);
  }
}

}  // namespace
}  // namespace epipole::cli

int main(int argc, char** argv) {
  try {
    const int exit_status = epipole::cli::RunProgram(argc, argv);
    if (exit_status != 0 || (std::fflush(stdout) == 0 && std::ferror(stdout) == 0))
      return exit_status;
    return epipole::cli::ReportFailure({}, "cannot write to standard output",
                                       epipole::cli::kExitFailure);
  } catch (const std::exception& error) {
    return epipole::cli::ReportFailure({argv, argv + argc}, error.what(),
                                       epipole::cli::kExitFailure);
  }
}
