#include "server/monitoring/log.h"

#include <array>
#include <nlohmann/json.hpp>

namespace epipole::server {

void Log(const Options& options, LogLevel level, std::string_view event,
         std::initializer_list<std::pair<const char*, std::string_view>> fields) {
  if (!options.log) return;
  constexpr std::array kLevels = {"info", "warning", "error"};
  nlohmann::ordered_json line = {
      {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone())},
      {"level", kLevels[static_cast<size_t>(level)]},
      {"event", event}};
  for (const auto& [name, value] : fields) line[name] = value;
  options.log(line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace epipole::server
