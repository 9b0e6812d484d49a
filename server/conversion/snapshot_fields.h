// Reads and validates the fields that several parts of a snapshot have in common.
#pragma once

#include <format>
#include <limits>

#include "core/tracking/state.h"
#include "epipole/v1/state.pb.h"
#include "server/conversion/matrix_fields.h"

namespace epipole::conversion {

// A closed interval. Every state that passes IsValid in state.h must be accepted.
struct ValueRange {
  double min;
  double max;
};
inline constexpr ValueRange kSigned = {-kMaxMagnitude, kMaxMagnitude};
inline constexpr ValueRange kNonNegative = {0, kMaxMagnitude};
inline constexpr ValueRange kPositive = {1 / kMaxMagnitude, kMaxMagnitude};
inline constexpr double kMaxFinite = std::numeric_limits<double>::max();

// Checks the fields of the message at `path`. The first error is kept in `status` and names the
// field, its value and the rule; the values read after it are not meaningful.
class FieldChecker {
 public:
  explicit FieldChecker(absl::Status& status, std::string path = "")
      : status_(status), path_(std::move(path)) {}

  FieldChecker Enter(std::string_view name) const {
    return FieldChecker(status_, absl::StrCat(path_, name, "."));
  }
  FieldChecker Enter(std::string_view name, int index) const {
    return Enter(absl::StrCat(name, "[", index, "]"));
  }

  // `problem` continues a sentence that begins with the field's path.
  void Reject(std::string_view name, std::string_view problem) const {
    if (status_.ok()) status_ = InvalidArgument(path_, name, " ", problem);
  }
  void AddStatus(std::string_view name, const absl::Status& status) const {
    if (!status.ok()) Reject(name, absl::StrCat("is invalid: ", status.message()));
  }

  // `index` is that of an element of a repeated field.
  template <typename Number>
  Number Check(std::string_view name, Number value, ValueRange range, int index = -1) const {
    const auto number = static_cast<double>(value);
    if (status_.ok() && !(number >= range.min && number <= range.max)) {
      Reject(index < 0 ? std::string(name) : std::format("{}[{}]", name, index),
             std::format("is {}; expected a value in [{}, {}]", value, range.min, range.max));
    }
    return value;
  }

  bool CheckSize(std::string_view name, int64_t size, int64_t expected) const {
    if (size != expected) Reject(name, std::format("has size {}; expected {}", size, expected));
    return size == expected;
  }
  bool CheckMaxSize(std::string_view name, int64_t size, int64_t max) const {
    if (size > max) Reject(name, std::format("has size {}; expected at most {}", size, max));
    return size <= max;
  }

  template <typename Matrix>
  void ReadMatrix(std::string_view name, const RepeatedDouble& field, ValueRange range,
                  Matrix& matrix) const {
    matrix.setZero();
    if (!CheckSize(name, field.size(), matrix.size())) return;
    for (int i = 0; i < field.size(); ++i) {
      matrix(i / matrix.cols(), i % matrix.cols()) = Check(name, field[i], range, i);
    }
  }

  template <typename Matrix>
  void ReadCovariance(const RepeatedDouble& field, ValueRange variance_range,
                      Matrix& covariance) const {
    ReadMatrix("covariance", field, {-variance_range.max, variance_range.max}, covariance);
    for (int i = 0; i < covariance.rows(); ++i) {
      Check("covariance", covariance(i, i), variance_range, i * (covariance.cols() + 1));
    }
  }

 private:
  absl::Status& status_;
  std::string path_;
};

inline void WriteMissCounter(const MissCounter& misses, v1::MissCounterState* out) {
  out->set_steps(misses.steps);
  out->set_seconds(misses.seconds);
}

inline MissCounter ReadMissCounter(const v1::MissCounterState& in, const FieldChecker& parent,
                                   std::string_view name = "miss_counter") {
  const FieldChecker fields = parent.Enter(name);
  return {fields.Check("steps", in.steps(), kNonNegative),
          fields.Check("seconds", in.seconds(), kNonNegative)};
}

}  // namespace epipole::conversion
