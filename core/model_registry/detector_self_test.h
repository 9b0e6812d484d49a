#pragma once

#include <cstdint>
#include <vector>

#include "core/model_registry/self_test.h"
#include "core/models/people_model.h"

namespace epipole::models {

// ModelSelfTest for a PeopleModel. A detector runs on each view at half resolution.
class DetectorSelfTest {
 public:
  struct Size {
    int views = 1;
    int rows = 32;  // Map size, for a BEV model.
    int columns = 48;
    int tracks = 3;
    int quarter_turns = 0;  // For a detector.
  };
  DetectorSelfTest(PeopleModel model, const Size& size);

  // Returns the outputs as groups of values that are insensitive to rounding.
  std::vector<std::vector<float>> RunStep() const;

 private:
  PeopleModel model_;
  std::vector<uint8_t> image_;
  int quarter_turns_;
  BevRequest request_;
};

// Returns the largest relative error over the groups of RunStep.
double ComputeMaxRelativeError(const PeopleModel& model, const PeopleModel& reference);

}  // namespace epipole::models
