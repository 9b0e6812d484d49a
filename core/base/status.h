#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

#define EPIPOLE_JOIN_TOKENS(a, b) a##b
#define EPIPOLE_JOIN(a, b) EPIPOLE_JOIN_TOKENS(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): the first argument may be a declaration.
#define ASSIGN_OR_RETURN(target, expression)                                                      \
  auto EPIPOLE_JOIN(value_or_, __LINE__) = (expression);                                          \
  if (!EPIPOLE_JOIN(value_or_, __LINE__).ok()) return EPIPOLE_JOIN(value_or_, __LINE__).status(); \
  target = *std::move(EPIPOLE_JOIN(value_or_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace epipole {

template <typename... Pieces>
absl::Status InvalidArgument(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// Prefixes an error's message with "context: ".
inline absl::Status AnnotateStatus(std::string_view context, const absl::Status& status) {
  return status.ok() ? status
                     : absl::Status(status.code(), absl::StrCat(context, ": ", status.message()));
}

template <typename T>
absl::StatusOr<T> AnnotateStatus(std::string_view context, absl::StatusOr<T> value) {
  if (value.ok()) return value;
  return AnnotateStatus(context, value.status());
}

}  // namespace epipole
