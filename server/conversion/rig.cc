#include "server/conversion/rig.h"

#include "core/base/limits.h"
#include "server/conversion/matrix_fields.h"

namespace epipole::conversion {
namespace {

absl::StatusOr<Calibration> ParseCalibration(const v1::Calibration& proto) {
  if (!v1::LensModel_IsValid(proto.lens_model()))
    return InvalidArgument("the lens model is unknown");
  Calibration calibration;
  RETURN_IF_ERROR(ReadMatrix(proto.intrinsics(), "intrinsics", calibration.intrinsics));
  RETURN_IF_ERROR(ReadMatrix(proto.rotation(), "rotation", calibration.rotation));
  RETURN_IF_ERROR(ReadMatrix(proto.translation(), "translation", calibration.translation));
  const bool fisheye = proto.lens_model() == v1::LENS_MODEL_FISHEYE;
  ASSIGN_OR_RETURN(calibration.lens,
                   Lens::Create(fisheye ? LensModel::kFisheye : LensModel::kPinhole,
                                std::span(proto.distortion().data(), proto.distortion().size())));
  return calibration;
}

}  // namespace

v1::Box ToProto(const Box& box) {
  v1::Box proto;
  proto.set_x(box.top_left.x());
  proto.set_y(box.top_left.y());
  proto.set_width(box.size.x());
  proto.set_height(box.size.y());
  return proto;
}

Box FromProto(const v1::Box& box) {
  return Box::FromXywh(box.x(), box.y(), box.width(), box.height());
}

v1::GroundArea ToProto(const GroundArea& area) {
  v1::GroundArea proto;
  proto.set_min_x(area.min_corner.x());
  proto.set_min_y(area.min_corner.y());
  proto.set_max_x(area.max_corner.x());
  proto.set_max_y(area.max_corner.y());
  return proto;
}

GroundArea FromProto(const v1::GroundArea& area) {
  return {{area.min_x(), area.min_y()}, {area.max_x(), area.max_y()}};
}

v1::Rig ToProto(const Rig& rig) {
  v1::Rig proto;
  proto.set_fps(rig.fps);
  if (rig.floor) proto.set_floor(*rig.floor);
  for (const Camera& camera : rig.cameras) {
    v1::Camera& out = *proto.add_cameras();
    out.set_id(camera.id);
    out.set_width(camera.width);
    out.set_height(camera.height);
    out.set_time_offset_s(camera.time_offset_s);
    if (!camera.calibration) continue;
    const auto& [intrinsics, lens, rotation, translation] = *camera.calibration;
    v1::Calibration& calibration = *out.mutable_calibration();
    WriteMatrix(intrinsics, calibration.mutable_intrinsics());
    WriteMatrix(rotation, calibration.mutable_rotation());
    WriteMatrix(translation, calibration.mutable_translation());
    calibration.set_lens_model(lens.model() == LensModel::kFisheye ? v1::LENS_MODEL_FISHEYE
                                                                   : v1::LENS_MODEL_PINHOLE);
    calibration.mutable_distortion()->Assign(lens.coefficients().begin(),
                                             lens.coefficients().end());
  }
  return proto;
}

absl::StatusOr<Rig> FromProto(const v1::Rig& proto) {
  RETURN_IF_ERROR(ValidateCameraCount(proto.cameras_size()));
  Rig rig;
  if (proto.has_fps()) rig.fps = proto.fps();
  if (proto.has_floor()) rig.floor = proto.floor();
  for (const v1::Camera& in : proto.cameras()) {
    RETURN_IF_ERROR(ValidateId("camera", in.id()));
    Camera& camera = rig.cameras.emplace_back(in.id(), in.width(), in.height(), std::nullopt,
                                              in.time_offset_s());
    if (!in.has_calibration()) continue;
    ASSIGN_OR_RETURN(camera.calibration, AnnotateStatus(absl::StrCat("camera '", in.id(), "'"),
                                                        ParseCalibration(in.calibration())));
  }
  RETURN_IF_ERROR(Validate(rig));
  return rig;
}

}  // namespace epipole::conversion
