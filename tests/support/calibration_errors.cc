#include "tests/support/calibration_errors.h"

namespace epipole {

std::span<const CalibrationError> GetCalibrationErrors() {
  static constexpr CalibrationError kErrors[] = {
      {"inverted pose", "inverted",
       [](Camera& camera) {
         Calibration& calibration = *camera.calibration;
         calibration.translation = -(calibration.rotation.transpose() * calibration.translation);
         calibration.rotation.transposeInPlace();
       }},
      {"transposed R", "transposed", [](Camera& c) { c.calibration->rotation.transposeInPlace(); }},
      {"mirrored R", "mirrored", [](Camera& c) { c.calibration->rotation.col(1) *= -1; }},
      {"position for t", "position",
       [](Camera& c) { c.calibration->translation = c.calibration->Position(); }},
      {"OpenGL's axes", "OpenGL",
       [](Camera& camera) {
         camera.calibration->rotation.bottomRows<2>() *= -1;
         camera.calibration->translation.tail<2>() *= -1;
       }},
      {"mm as m", "unit", [](Camera& c) { c.calibration->translation *= 1000; }},
      {"cm as m", "unit", [](Camera& c) { c.calibration->translation *= 100; }},
      {"m as mm", "unit", [](Camera& c) { c.calibration->translation /= 1000; }},
      {"K for 1.5 times the size", "another size",
       [](Camera& c) { c.calibration->intrinsics.topRows<2>() *= 1.5; }},
      {"K for half the size", "another size",
       [](Camera& c) { c.calibration->intrinsics.topRows<2>() /= 2; }}};
  return kErrors;
}

Rig InjectError(const CalibrationError& error, int camera, Rig rig) {
  for (int i = 0; i < std::ssize(rig.cameras); ++i) {
    if (camera < 0 || camera == i) error.inject(rig.cameras[i]);
  }
  return rig;
}

}  // namespace epipole
