#include "cli/common/console.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace epipole::cli {
namespace {

constexpr int64_t kBarWidth = 24;
constexpr std::string_view kClearLine = "\r\x1b[K";

std::atomic<bool> interrupted = false;

}  // namespace

Progress::Progress(std::string label, std::string unit, int64_t total)
    : label_(std::move(label)),
      unit_(std::move(unit)),
      total_(total),
      is_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (count_ == 0) return;
  Draw();
  if (is_terminal_) std::cerr << '\n';
}

void Progress::Update(int64_t count) {
  count_ = count;
  if (count == total_ ||
      absl::Now() - last_draw_time_ < (is_terminal_ ? absl::Milliseconds(100) : absl::Seconds(5)))
    return;
  last_draw_time_ = absl::Now();
  Draw();
}

void Progress::PrintMessage(std::string_view line) const {
  std::cerr << absl::StrCat(is_terminal_ ? kClearLine : "", line, "\n");
}

void Progress::Draw() const {
  const double rate =
      static_cast<double>(count_) / absl::ToDoubleSeconds(absl::Now() - start_time_);
  std::string line = absl::StrCat(label_, " ", count_);
  if (total_ >= count_ && total_ > 0) {
    const int64_t filled = kBarWidth * count_ / total_;
    line = absl::StrCat(label_, " [", std::string(filled, '#'),
                        std::string(kBarWidth - filled, '.'), "] ", count_, "/", total_);
  }
  absl::StrAppendFormat(&line, " %s, %.1f per second", unit_, rate);
  if (total_ > count_ && count_ > 0) {
    const absl::Duration remaining = absl::Seconds(static_cast<double>(total_ - count_) / rate);
    absl::StrAppend(&line, ", ", absl::FormatDuration(absl::Ceil(remaining, absl::Seconds(1))),
                    " left");
  }
  std::cerr << (is_terminal_ ? absl::StrCat(kClearLine, line) : line + '\n');
}

absl::Status WriteToStdout(std::string_view text) {
  if (std::cout << text << std::flush) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write to standard output");
}

void PrintNotes(std::span<const std::string> notes) {
  for (const std::string& note : notes) std::cerr << "note: " << note << '\n';
}

void PrintWarnings(std::span<const std::string> warnings) {
  constexpr size_t kMaxWarnings = 10;
  const size_t shown = std::min(warnings.size(), kMaxWarnings);
  for (const std::string& warning : warnings.first(shown))
    std::cerr << "warning: " << warning << '\n';
  if (shown < warnings.size()) std::cerr << "and " << warnings.size() - shown << " more\n";
}

void InstallInterruptHandler() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // nohup ignores SIGHUP. A closing terminal may send it twice, so its handler stays installed.
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  action.sa_flags = SA_RESTART;
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

bool IsInterrupted() { return interrupted; }

}  // namespace epipole::cli
