#pragma once

#include <filesystem>
#include <initializer_list>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/base/status.h"

namespace epipole {

inline constexpr int kMaxDocumentDepth = 32;

// Rejects duplicate keys, and files that are too large, too deeply nested or have too many values.
absl::StatusOr<nlohmann::json> ReadJsonFile(const std::filesystem::path& file);

// Returns the numbers of a flat or nested list, in order. Errors refer to it as `name`.
absl::StatusOr<std::vector<double>> FlattenNumbers(const nlohmann::json& list,
                                                   std::string_view name);

// Converts to lower case and removes "_", "-" and spaces.
std::string NormaliseKey(std::string_view key);

// An object in a hand-written file. Keys are case-insensitive, and null counts as absent.
class JsonObject {
 public:
  enum class UnknownKeyPolicy {
    kIgnore,  // Unless one looks like a misspelling of a key that is missing.
    kReject,
  };
  static absl::StatusOr<JsonObject> Create(const nlohmann::json& value,
                                           std::initializer_list<std::string_view> keys,
                                           UnknownKeyPolicy policy = UnknownKeyPolicy::kIgnore);

  bool Has(std::string_view key) const { return fields_.contains(key); }

  // Each fails, naming the key, if it is missing or of another type.
  absl::StatusOr<const nlohmann::json*> Get(std::string_view key) const;
  absl::StatusOr<const nlohmann::json*> GetList(std::string_view key) const;
  absl::StatusOr<std::string> GetString(std::string_view key) const;  // Also accepts an integer.
  absl::StatusOr<bool> GetBool(std::string_view key) const;
  absl::StatusOr<double> GetNumber(std::string_view key) const;
  absl::StatusOr<int> GetInt(std::string_view key) const;
  absl::StatusOr<std::vector<double>> GetNumbers(std::string_view key) const;

 private:
  std::map<std::string_view, const nlohmann::json*> fields_;
};

}  // namespace epipole
