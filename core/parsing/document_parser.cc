#include "core/parsing/document_parser.h"

#define TOML_MAX_NESTED_VALUES 32
#include <toml++/impl/preprocessor.h>
// toml++ lets Clang assume conditions that invalid input violates, such as "a = [}".
#undef TOML_ASSERT_ASSUME
#define TOML_ASSERT_ASSUME(condition) static_assert(true)
#include <toml++/toml.h>
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <pugixml.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "core/base/files.h"
#include "core/parsing/json_object.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr size_t kMaxTreeMib = 2;  // The parsed tree is up to 100 times larger.

std::string_view FindFirstStatement(std::string_view text) {
  for (std::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    line = absl::StripAsciiWhitespace(line);
    if (!line.empty() && !line.starts_with('#')) return line;
  }
  return {};
}

absl::Status MakeNestingError() {
  return InvalidArgument("it nests deeper than ", kMaxDocumentDepth);
}

// Decodes OpenCV's base64 encoding: a space-padded type string followed by little-endian values.
absl::StatusOr<json> DecodeOpenCvBinary(std::string_view text) {
  constexpr size_t kHeaderBytes = 24;
  std::string bytes;
  if (!absl::Base64Unescape(text, &bytes) || bytes.size() < kHeaderBytes) {
    return InvalidArgument("its binary data is not OpenCV's base64");
  }
  json numbers = json::array();
  const auto read_all = [&](auto value) {
    constexpr size_t kValueBytes = sizeof value;
    for (size_t offset = kHeaderBytes; offset + kValueBytes <= bytes.size();
         offset += kValueBytes) {
      std::memcpy(&value, &bytes[offset], kValueBytes);
      numbers.push_back(value);
    }
  };
  const std::string header = bytes.substr(0, kHeaderBytes);
  if (header.contains('d')) read_all(0.0);
  if (header.contains('f')) read_all(0.0F);
  if (header.contains('i')) read_all(int32_t{0});
  return numbers;
}

// Repeated elements become a list. OpenCV names its list items "_".
absl::StatusOr<json> ConvertXml(const pugi::xml_node& node, int depth) {
  if (depth > kMaxDocumentDepth) return MakeNestingError();
  std::map<std::string, json> by_name;
  std::string text;
  for (const pugi::xml_node& child : node.children()) {
    if (child.type() == pugi::node_element) {
      ASSIGN_OR_RETURN(by_name[child.name()].emplace_back(), ConvertXml(child, depth + 1));
    } else {
      absl::StrAppend(&text, text.empty() ? "" : " ", child.value());
    }
  }
  if (std::string_view(node.attribute("type_id").value()) == "binary")
    return DecodeOpenCvBinary(text);
  if (by_name.empty()) return text.empty() ? json() : json(text);
  if (by_name.contains("_")) return std::move(by_name["_"]);
  json tree;
  for (auto& [name, items] : by_name) tree[name] = std::move(items.size() == 1 ? items[0] : items);
  return tree;
}

absl::StatusOr<json> ParseXml(const std::string& text) {
  pugi::xml_document document;
  const auto parsed =
      document.load_buffer(text.data(), text.size(), pugi::parse_default | pugi::parse_trim_pcdata);
  if (parsed) return ConvertXml(document.document_element(), 0);
  return InvalidArgument(
      "not valid XML: line ",
      1 + std::ranges::count(std::string_view(text).substr(0, parsed.offset), '\n'), ": ",
      parsed.description());
}

// Aliases can expand a short document exponentially.
constexpr int64_t kMaxExpandedBytes = 32 << 20;
constexpr int64_t kBytesPerNode = 32;

absl::StatusOr<json> ConvertYaml(const YAML::Node& node, int depth, int64_t& bytes_left) {
  if (depth > kMaxDocumentDepth) return MakeNestingError();
  bytes_left -= kBytesPerNode + std::ssize(node.Scalar());
  if (bytes_left < 0)
    return InvalidArgument("with its aliases expanded, it exceeds ", kMaxExpandedBytes >> 20,
                           " MiB");
  if (node.IsScalar()) {
    if (node.Tag().ends_with(":binary")) return DecodeOpenCvBinary(node.Scalar());
    return json(node.Scalar());
  }
  json tree;
  if (node.IsSequence()) tree = json::array();
  for (const auto& item : node) {
    if (node.IsSequence()) {
      ASSIGN_OR_RETURN(tree.emplace_back(), ConvertYaml(item, depth + 1, bytes_left));
      continue;
    }
    if (!item.first.IsScalar()) continue;
    const std::string key = item.first.Scalar();
    bytes_left -= std::ssize(key);
    if (tree.contains(key)) {
      return InvalidArgument("line ", item.first.Mark().line + 1, ": \"", key.substr(0, 40),
                             "\" is given twice");
    }
    ASSIGN_OR_RETURN(tree[key], ConvertYaml(item.second, depth + 1, bytes_left));
  }
  return tree;
}

// yaml-cpp takes about 1 KiB for each value, so they are counted before it runs.
constexpr int64_t kMaxYamlIndicators = 200'000;

// Counts the characters that can start a node. A minus sign or a colon within a scalar is not one.
int64_t CountYamlIndicators(std::string_view text) {
  int64_t count = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_before_space = i + 1 == text.size() || absl::ascii_isspace(text[i + 1]);
    count += std::string_view(is_before_space ? ",[{-:?" : ",[{").contains(text[i]) ? 1 : 0;
  }
  return count;
}

// Also parses OpenCV's YAML: cv::FileStorage has no nesting limit, and its errors name no field.
absl::StatusOr<json> ParseYaml(const std::string& text) try {
  if (CountYamlIndicators(text) > kMaxYamlIndicators)
    return InvalidArgument("it has over ", kMaxYamlIndicators, " values, the limit for YAML");
  int64_t bytes_left = kMaxExpandedBytes;
  return ConvertYaml(YAML::Load(text), 0, bytes_left);
} catch (const YAML::DeepRecursion&) {
  return MakeNestingError();
} catch (const YAML::Exception& error) {
  return InvalidArgument("not valid YAML: line ", error.mark.line + 1, ": ",
                         error.msg.substr(0, 200),
                         text.contains("\n\t") ? "; indent with spaces, not tabs" : "");
}

// toml++ limits nested values, but recurses through the tables of a dotted key without limit.
constexpr int kMaxDotsPerLine = 256;

// Omits the decimal points in a list of numbers. An item with a quote may be part of a key.
int64_t CountKeyDots(std::string_view line) {
  int64_t count = 0;
  for (const std::string_view item : absl::StrSplit(line, ',')) {
    const int64_t dot_count = std::ranges::count(item, '.');
    if (dot_count > 1 || item.find_first_of("\"'") != std::string_view::npos) count += dot_count;
  }
  return count;
}

absl::StatusOr<json> ConvertToml(const toml::node& node, int depth) {
  if (depth > kMaxDocumentDepth) return MakeNestingError();
  if (const auto* table = node.as_table()) {
    json tree = json::object();
    for (const auto& [key, value] : *table) {
      ASSIGN_OR_RETURN(tree[std::string(key.str())], ConvertToml(value, depth + 1));
    }
    return tree;
  }
  if (const auto* array = node.as_array()) {
    json tree = json::array();
    for (const toml::node& item : *array) {
      ASSIGN_OR_RETURN(tree.emplace_back(), ConvertToml(item, depth + 1));
    }
    return tree;
  }
  if (const auto* value = node.as_integer()) return json(value->get());
  if (const auto* value = node.as_floating_point()) return json(value->get());
  if (const auto* value = node.as_boolean()) return json(value->get());
  if (const auto* value = node.as_string()) return json(value->get());
  return json();
}

absl::StatusOr<json> ParseToml(const std::string& text) try {
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (CountKeyDots(line) > kMaxDotsPerLine) {
      return InvalidArgument("a line has over ", kMaxDotsPerLine,
                             " dots; it nests too deep, or is too long");
    }
  }
  return ConvertToml(toml::parse(text), 0);
} catch (const toml::parse_error& error) {
  return InvalidArgument("not valid TOML: line ", error.source().begin.line, ": ",
                         error.description().substr(0, 200));
}

}  // namespace

absl::StatusOr<std::string> ReadDocumentHead(const fs::path& file) {
  std::error_code error;
  const uintmax_t size = fs::file_size(file, error);
  if (error) return InvalidArgument(error.message());
  std::string head(std::min<uintmax_t>(size, kMaxTreeMib << 20), '\0');
  if (!std::ifstream(file, std::ios::binary).read(head.data(), std::ssize(head)))
    return InvalidArgument("the file cannot be read");
  if (head.starts_with("\xef\xbb\xbf")) head.erase(0, 3);
  return head;
}

absl::StatusOr<json> ReadDocument(const fs::path& file) {
  ASSIGN_OR_RETURN(const std::string head, ReadDocumentHead(file));
  const std::string_view start = FindFirstStatement(head);
  const bool is_json = start == "[" || start.starts_with("[{") || start.starts_with('{') ||
                       start.starts_with('/') || file.extension() == ".json";
  std::error_code error;
  const bool is_large = fs::file_size(file, error) > kMaxTreeMib << 20;
  // ReadNormalisedText below reports an empty file, and one in UTF-16.
  if (is_json && (is_large || (!start.empty() && !head.contains('\0')))) return ReadJsonFile(file);
  if (is_large) {
    return InvalidArgument("it is larger than ", kMaxTreeMib,
                           " MiB, the limit for YAML, XML and TOML");
  }
  ASSIGN_OR_RETURN(const std::string text, ReadNormalisedText(file, kMaxTreeMib));
  const std::string_view first = FindFirstStatement(text);
  if (first.empty()) return InvalidArgument("the file is empty");
  if (first.starts_with('<')) return ParseXml(text);
  const bool is_toml =
      first.starts_with('[') || first.find('=') < first.find(':') || file.extension() == ".toml";
  return is_toml ? ParseToml(text) : ParseYaml(text);
}

}  // namespace epipole
