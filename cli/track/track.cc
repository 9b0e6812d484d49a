#include <CLI/CLI.hpp>

#include "cli/commands.h"
#include "cli/common/flags.h"
#include "cli/track/track_jobs.h"
#include "server/address.h"

namespace epipole::cli {
namespace {

// The value of --ui is optional, so an argument that is not an address is parsed as an input.
void AddUiFlag(CLI::App& command, std::string& address) {
  const auto validate_address = [](const std::string& argument) -> std::string {
    const bool is_address =
        argument.find_first_of("/=") == std::string::npos && server::Address::Parse(argument).ok();
    return is_address ? "" : "'" + argument + "' is not HOST:PORT";
  };
  command.validate_optional_arguments();
  command.add_option("--ui", address, "Serve a dashboard, on which boxes can be drawn")
      ->default_str("127.0.0.1:0")
      ->type_name("[HOST:PORT]")
      ->expected(0, 1)
      ->check(validate_address);
}

absl::Status ValidateUi(const TrackFlags& flags) {
  if (flags.ui.empty()) return absl::OkStatus();
  if (flags.servers.has_addresses())
    return InvalidArgument("with --server, give --ui to `epipole serve`");
  if (server::Address::Parse(flags.ui)->IsLoopback()) return absl::OkStatus();
  return InvalidArgument("--ui ", flags.ui,
                         " reaches beyond this machine, and `track` cannot protect it; ",
                         "use 127.0.0.1 and an SSH tunnel, or `epipole serve --ui`");
}

absl::Status RunTrack(TrackFlags flags) {
  RETURN_IF_ERROR(ValidateUi(flags));
  ASSIGN_OR_RETURN(const std::vector<TrackJob> jobs, PlanJobs(flags));
  return RunJobs(flags, jobs);
}

}  // namespace

Action DefineTrackCommand(CLI::App& command) {
  const auto flags = std::make_shared<TrackFlags>();
  command
      .add_option("inputs", flags->inputs,
                  "A scene directory, a dataset, one source, or CAMERA=SOURCE...; a source is a "
                  "recording, a URL or /dev/videoN")
      ->required();
  flags->calibration.AddToCommand(command);
  command.add_option("--offset", flags->offsets, "Added to a camera's times, as if it began later")
      ->type_name("CAMERA=SECONDS")
      ->allow_extra_args(false);
  command
      .add_option("--camera-cert", flags->camera_certificates,
                  "Trust an rtsps or https camera with this certificate, or one that it issued")
      ->type_name("[CAMERA=]FILE")
      ->allow_extra_args(false);
  CLI::Option* init =
      command.add_option("--init", flags->init, "Initial boxes, instead of the scene's init.json")
          ->type_name("FILE");
  CLI::Option* people =
      command.add_flag("--people", flags->people, "Track everyone, without initial boxes")
          ->excludes(init);
  AddAreaFlag(command, flags->area, "Where people are reported, in metres; all by default")
      ->needs(people);
  command
      .add_option("--box", flags->boxes,
                  "An initial box in pixels; naming a camera again starts the next target")
      ->type_name("[CAMERA=]X,Y,W,H")
      ->allow_extra_args(false)
      ->excludes(init, people);
  flags->split.AddToCommand(command,
                            "The benchmark split; test by default, and all of a crowd's recording");
  command
      .add_flag("--restart", flags->restart,
                "Reinitialise a view from its label after 11 consecutive failures")
      ->excludes(people);
  flags->model.AddToCommand(command);
  command.add_flag("--no-consensus", flags->no_consensus, "Let each camera track by itself")
      ->excludes(people);
  AddViewsPerStepFlag(command, flags->views_per_step);
  command
      .add_flag("--ground-scores", flags->ground_scores, "Put MITracker's score maps in JSON Lines")
      ->excludes(people);
  command
      .add_option("--max-coasting", flags->lifecycle.max_coasting_s,
                  "How long an unobserved object coasts before it is lost; 1 by default")
      ->type_name("SECONDS")
      ->excludes(people);
  command
      .add_option("--max-track-age", flags->lifecycle.max_track_age_s,
                  "How long an undetected person keeps their id; 5 by default")
      ->type_name("SECONDS")
      ->needs(people);
  command
      .add_option("--confirmation", flags->lifecycle.confirmation_probability,
                  "The existence probability to first report a person; 0.88 by default")
      ->type_name("PROBABILITY")
      ->needs(people);
  flags->servers.AddToCommand(command, "Track on these servers, with failover between them");
  flags->servers.AddRegionsFlag(command);
  command
      .add_option("--jpeg", flags->jpeg_quality,
                  "Send JPEG of this quality, not video packets or raw pixels")
      ->check(CLI::Range(1, 100));
  command
      .add_option("--output", flags->output,
                  "FILE.csv, FILE.jsonl, or a directory for many scenes; CSV on stdout by default")
      ->type_name("PATH");
  command
      .add_option("--export", flags->export_directory,
                  "Write results in the benchmark's own format")
      ->type_name("DIRECTORY");
  command.add_option("--render", flags->render, "A video of the boxes and the map")
      ->type_name("FILE.mp4");
  AddUiFlag(command, flags->ui);
  return [flags] { return RunTrack(*flags); };
}

}  // namespace epipole::cli
