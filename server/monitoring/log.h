#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "server/options.h"

namespace epipole::server {

enum class LogLevel { kInfo, kWarning, kError };

// Writes one JSON line to `options.log`. `event` is a constant; variable data goes in `fields`.
void Log(const Options& options, LogLevel level, std::string_view event,
         std::initializer_list<std::pair<const char*, std::string_view>> fields = {});

}  // namespace epipole::server
