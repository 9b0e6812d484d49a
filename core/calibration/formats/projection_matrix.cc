#include "core/calibration/formats/projection_matrix.h"

#include <Eigen/LU>

namespace epipole::calibration {

// Gram-Schmidt orthogonalisation, from the last row up.
absl::StatusOr<Calibration> DecomposeProjection(ProjectionMatrix projection) {
  projection /= projection.row(2).head<3>().stableNorm();
  if (projection.leftCols<3>().determinant() < 0) projection = -projection;
  Calibration camera;
  for (int row = 2; row >= 0; --row) {
    Eigen::RowVector3d residual = projection.row(row).head<3>();
    for (int lower_row = row + 1; lower_row < 3; ++lower_row) {
      camera.intrinsics(row, lower_row) = residual.dot(camera.rotation.row(lower_row));
      residual -= camera.intrinsics(row, lower_row) * camera.rotation.row(lower_row);
    }
    if (!(residual.norm() > 1e-9 * projection.row(row).head<3>().norm())) {
      return InvalidArgument("the projection matrix is singular");
    }
    camera.intrinsics(row, row) = row == 2 ? 1 : residual.norm();
    camera.rotation.row(row) = residual.normalized();
  }
  camera.translation = camera.intrinsics.inverse() * projection.col(3);
  return camera;
}

}  // namespace epipole::calibration
