#pragma once

#include <map>
#include <string>
#include <string_view>

namespace epipole::server {

// Returns the embedded static files, by name.
const std::map<std::string, std::string_view>& GetUiFiles();

}  // namespace epipole::server
