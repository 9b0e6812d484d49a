// Progress, messages, JSON output and interrupts.
#pragma once

#include <google/protobuf/json/json.h>

#include <cstdint>
#include <span>
#include <string>

#include "absl/time/clock.h"
#include "core/base/status.h"

namespace epipole::cli {

// A bar on stderr or, where that is not a terminal, a line every few seconds.
class Progress {
 public:
  // `total` is 0 if unknown.
  Progress(std::string label, std::string unit, int64_t total);
  ~Progress();

  void Update(int64_t count);
  // Restarts the interval over which the rate is measured.
  void ResetTimer() { start_time_ = last_draw_time_ = absl::Now(); }
  // Prints a line of its own.
  void PrintMessage(std::string_view line) const;

 private:
  void Draw() const;

  std::string label_;
  std::string unit_;
  int64_t total_;
  int64_t count_ = 0;
  bool is_terminal_;
  absl::Time start_time_ = absl::Now();
  absl::Time last_draw_time_ = start_time_;
};

absl::Status WriteToStdout(std::string_view text);
// Prints at most 10 warnings on stderr.
void PrintWarnings(std::span<const std::string> warnings);
void PrintNotes(std::span<const std::string> notes);

// After this call, the first SIGINT or SIGTERM only sets a flag. A second one ends the process.
// SIGHUP sets the flag too, unless it was ignored.
void InstallInterruptHandler();
bool IsInterrupted();

// One object, with every field under its name in the proto file.
inline absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string object;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(message, &object, options));
  return object;
}

}  // namespace epipole::cli
