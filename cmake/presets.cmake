# Builds the training presets into the program, as cli/presets.h.
set(entries "")
foreach(name object-paper object-small crowd-paper crowd-small)
  set(source ${PROJECT_SOURCE_DIR}/core/train/presets/${name}.toml)
  file(READ ${source} text)
  string(APPEND entries "    {\"${name}\", R\"toml(${text})toml\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/cli/presets.h @ONLY CONTENT [[
#pragma once

#include <map>
#include <string>
#include <string_view>

inline const std::map<std::string, std::string_view> kPresets = {
@entries@};
]])
