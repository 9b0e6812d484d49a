#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace epipole {

// A child process, killed if it outlives this object.
class Process {
 public:
  explicit Process(std::vector<std::string> arguments);
  ~Process();

  int pid() const { return pid_; }
  bool HasExited() const;
  void SendSignal(int signal_number) const;
  // The exit status, or 128 plus the signal that ended it.
  int Wait();
  std::string out() const { return ReadFile(directory_ / "out"); }
  std::string err() const { return ReadFile(directory_ / "err"); }

 private:
  TempDirectory directory_;
  int pid_ = 0;
};

// Polls `condition` until it is true. Returns false after a timeout of 2 minutes.
bool WaitUntil(const std::function<bool()>& condition);

}  // namespace epipole
