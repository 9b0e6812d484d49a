epipole_library(client DIRECTORY .
  PUBLIC epipole_proto absl::status absl::statusor absl::synchronization absl::time
  PRIVATE absl::strings absl::str_format)
