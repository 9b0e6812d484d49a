#pragma once

#include <gmock/gmock.h>

#include <stdexcept>

#include "core/base/status.h"

namespace epipole {

inline absl::Status GetStatus(const absl::Status& status) { return status; }
template <typename T>
absl::Status GetStatus(const absl::StatusOr<T>& value) {
  return value.status();
}

// These throw on an error, which ends the test.
inline void ValueOrThrow(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T ValueOrThrow(absl::StatusOr<T> value) {
  ValueOrThrow(value.status());
  return *std::move(value);
}

// Whether `outcome` is an InvalidArgument error whose message contains all `substrings`.
template <typename Outcome>
testing::AssertionResult IsInvalidArgumentWith(const Outcome& outcome,
                                               std::initializer_list<std::string> substrings) {
  const absl::Status status = GetStatus(outcome);
  bool matches = absl::IsInvalidArgument(status);
  for (const std::string& substring : substrings)
    matches &= status.message().find(substring) != std::string::npos;
  return testing::AssertionResult(matches) << status;
}

}  // namespace epipole
