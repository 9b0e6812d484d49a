#include "core/parsing/json_object.h"

#include <cmath>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/base/files.h"

namespace epipole {
namespace {

using nlohmann::json;

constexpr uintmax_t kMaxJsonMib = 64;
// A value of two bytes takes up to 200 when parsed, so the file size alone does not bound memory.
constexpr int kMaxJsonValues = 1'000'000;
constexpr size_t kMaxJsonObjectKeys = 100'000;

// Both keys are normalised.
bool IsLikelyMisspelling(const std::string& actual, const std::string& expected) {
  return !actual.empty() && (absl::StartsWith(expected, actual) ||
                             (expected.size() >= 3 && actual.contains(expected.substr(0, 4))));
}

}  // namespace

std::string NormaliseKey(std::string_view key) {
  std::string normalised = absl::AsciiStrToLower(key);
  std::erase_if(normalised, [](char c) { return c == '_' || c == '-' || c == ' '; });
  return normalised;
}

absl::StatusOr<json> ReadJsonFile(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, kMaxJsonMib));

  // The checks run as a pass of their own: nlohmann's callback parser is quadratic in long lists.
  struct Checker : nlohmann::json_sax<json> {
    bool null() override { return CountValue(); }
    bool boolean(bool /*value*/) override { return CountValue(); }
    bool number_integer(number_integer_t /*value*/) override { return CountValue(); }
    bool number_unsigned(number_unsigned_t /*value*/) override { return CountValue(); }
    bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
      return CountValue();
    }
    bool string(string_t& /*value*/) override { return CountValue(); }
    bool binary(binary_t& /*value*/) override { return CountValue(); }
    bool start_array(size_t size) override { return start_object(size); }
    bool end_array() override { return end_object(); }
    bool start_object(size_t /*size*/) override {
      if (!CountValue()) return false;
      open_objects.emplace_back();
      return open_objects.size() <= kMaxDocumentDepth ||
             Fail(absl::StrCat("it nests deeper than ", kMaxDocumentDepth));
    }
    bool end_object() override {
      open_objects.pop_back();
      return true;
    }
    bool key(string_t& name) override {
      if (open_objects.back().size() == kMaxJsonObjectKeys)
        return Fail(absl::StrCat("an object has over ", kMaxJsonObjectKeys, " keys"));
      return open_objects.back().insert(name).second ||
             Fail(absl::StrCat("the key ", json(name).dump().substr(0, 200),
                               " appears twice in one object"));
    }
    bool parse_error(size_t /*at*/, const std::string& /*token*/,
                     const json::exception& e) override {
      const std::string_view what = e.what();
      return Fail(absl::StrCat("not valid JSON in UTF-8:", what.substr(what.find(']') + 1, 200)));
    }
    bool CountValue() {
      return ++value_count <= kMaxJsonValues ||
             Fail(absl::StrCat("it has over ", kMaxJsonValues, " values"));
    }
    bool Fail(std::string text) {
      error_message = std::move(text);
      return false;
    }
    std::vector<std::set<std::string>> open_objects;
    int value_count = 0;
    std::string error_message;
  } checker;
  if (!json::sax_parse(text, &checker, json::input_format_t::json, /*strict=*/true,
                       /*ignore_comments=*/true)) {
    return InvalidArgument(checker.error_message);
  }
  return json::parse(text, nullptr, /*allow_exceptions=*/false, /*ignore_comments=*/true);
}

absl::StatusOr<std::vector<double>> FlattenNumbers(const json& list, std::string_view name) {
  if (!list.is_array()) return InvalidArgument(name, " must be a list of numbers");
  std::vector<double> numbers;
  for (const json& item : list) {
    if (item.is_number()) {
      numbers.push_back(item.get<double>());
      continue;
    }
    ASSIGN_OR_RETURN(const std::vector<double> row, FlattenNumbers(item, name));
    if (row.size() != list.front().size())
      return InvalidArgument(name, " has rows of different lengths");
    numbers.append_range(row);
  }
  return numbers;
}

absl::StatusOr<JsonObject> JsonObject::Create(const json& value,
                                              std::initializer_list<std::string_view> keys,
                                              UnknownKeyPolicy policy) {
  if (!value.is_object()) {
    return InvalidArgument("expected an object with \"", *keys.begin(), "\", found a JSON ",
                           value.type_name());
  }
  JsonObject object;
  std::vector<std::string> unknown;
  for (const auto& [actual_key, field] : value.items()) {
    if (field.is_null()) continue;
    const auto key = std::ranges::find(keys, NormaliseKey(actual_key), NormaliseKey);
    if (key == keys.end()) {
      unknown.push_back(actual_key);
    } else if (!object.fields_.emplace(*key, &field).second) {
      return InvalidArgument("\"", *key, "\" is given twice");
    }
  }
  if (policy == UnknownKeyPolicy::kReject && !unknown.empty()) {
    return InvalidArgument("unknown key ", json(unknown.front()).dump(), "; the keys are ",
                           absl::StrJoin(keys, ", "));
  }
  for (const std::string_view key : keys) {
    for (const std::string& actual_key : unknown) {
      if (!object.Has(key) && IsLikelyMisspelling(NormaliseKey(actual_key), NormaliseKey(key))) {
        return InvalidArgument("unknown key ", json(actual_key).dump(), "; did you mean \"", key,
                               "\"?");
      }
    }
  }
  return object;
}

absl::StatusOr<const json*> JsonObject::Get(std::string_view key) const {
  if (!Has(key)) return InvalidArgument("\"", key, "\" is missing");
  return fields_.at(key);
}

absl::StatusOr<const json*> JsonObject::GetList(std::string_view key) const {
  ASSIGN_OR_RETURN(const json* value, Get(key));
  if (!value->is_array()) return InvalidArgument("\"", key, "\" must be a list");
  return value;
}

absl::StatusOr<std::string> JsonObject::GetString(std::string_view key) const {
  ASSIGN_OR_RETURN(const json* value, Get(key));
  if (value->is_number_integer()) return value->dump();
  if (!value->is_string()) return InvalidArgument("\"", key, "\" must be a string");
  return value->get<std::string>();
}

absl::StatusOr<bool> JsonObject::GetBool(std::string_view key) const {
  ASSIGN_OR_RETURN(const json* value, Get(key));
  if (!value->is_boolean())
    return InvalidArgument("\"", key, "\" must be true or false, without quotes");
  return value->get<bool>();
}

absl::StatusOr<double> JsonObject::GetNumber(std::string_view key) const {
  ASSIGN_OR_RETURN(const json* value, Get(key));
  if (!value->is_number()) return InvalidArgument("\"", key, "\" must be a number, without quotes");
  return value->get<double>();
}

absl::StatusOr<int> JsonObject::GetInt(std::string_view key) const {
  ASSIGN_OR_RETURN(const double number, GetNumber(key));
  if (number < 0 || number > INT32_MAX || number != std::floor(number)) {
    return InvalidArgument("\"", key, "\" is ", number, "; it must be an integer from 0 to ",
                           INT32_MAX);
  }
  return static_cast<int>(number);
}

absl::StatusOr<std::vector<double>> JsonObject::GetNumbers(std::string_view key) const {
  ASSIGN_OR_RETURN(const json* value, Get(key));
  return epipole::FlattenNumbers(*value, absl::StrCat("\"", key, "\""));
}

}  // namespace epipole
