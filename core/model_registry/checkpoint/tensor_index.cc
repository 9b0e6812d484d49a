#include "core/model_registry/checkpoint/tensor_index.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>

namespace epipole::checkpoint {
namespace {

constexpr size_t kMaxOpcodes = 4'000'000;  // An official checkpoint has about 40,000.
constexpr size_t kMaxTensors = 100'000;
constexpr size_t kMaxNameLength = 256;
constexpr size_t kMaxRank = 8;
constexpr int64_t kMaxCount = int64_t{1} << 29;  // So that no sum of products overflows.

struct Value {
  enum class Kind { kOther, kInteger, kString, kSequence, kDict, kGlobal, kCall, kPersistent };

  Kind kind = Kind::kOther;
  int64_t integer = 0;
  std::string_view text;  // For kGlobal, the name without the module.
  // Indices of values. A call has its callable and its arguments, and a persistent value its id.
  std::vector<int> items;
  std::vector<int> entries;  // Alternating keys and values of a dict or of a call's result.
};

struct Pickle {
  std::vector<Value> values;  // References between values may be cyclic.
  int root = 0;
};

using Kind = Value::Kind;

[[noreturn]] void ThrowPickleError(const std::string& problem) {
  throw std::invalid_argument("its pickle " + problem);
}

// Parses a Python pickle of protocol 2 to 4 as plain data. Nothing is imported or executed: a call
// is only recorded. The result holds views into `bytes`.
class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : bytes_(bytes) {}

  Pickle Run() && {
    for (size_t count = 0; count < kMaxOpcodes; ++count) {
      const char opcode = ReadBytes(1)[0];
      if (opcode == '.') return {std::move(values_), Pop()};
      if (!RunLiteralOpcode(opcode) && !RunContainerOpcode(opcode) && !RunControlOpcode(opcode)) {
        ThrowPickleError("has the unknown opcode " + std::to_string(static_cast<uint8_t>(opcode)));
      }
    }
    ThrowPickleError("is too long");
  }

 private:
  std::string_view ReadBytes(uint64_t count) {
    if (count > bytes_.size()) ThrowPickleError("is truncated");
    const std::string_view prefix = bytes_.substr(0, count);
    bytes_.remove_prefix(count);
    return prefix;
  }

  uint64_t ReadUnsigned(size_t size) {
    const std::string_view bytes = ReadBytes(size);
    uint64_t value = 0;
    for (size_t i = size; i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
    return value;
  }

  std::string_view ReadLine() {
    const std::string_view line = ReadBytes(bytes_.find('\n'));
    ReadBytes(1);
    return line;
  }

  bool Push(Value value) {
    stack_.push_back(static_cast<int>(values_.size()));
    values_.push_back(std::move(value));
    return true;
  }

  bool PushSigned(size_t size) {
    const uint64_t bits = ReadUnsigned(size);
    if (size == 0 || size > 8) return Push({size == 0 ? Kind::kInteger : Kind::kOther});
    const size_t unused_bits = 64 - 8 * size;
    return Push({Kind::kInteger, static_cast<int64_t>(bits << unused_bits) >> unused_bits});
  }

  bool PushString(size_t length_size) {
    return Push({Kind::kString, 0, ReadBytes(ReadUnsigned(length_size))});
  }

  std::vector<int> PopMany(size_t count) {
    if (count > stack_.size()) ThrowPickleError("is corrupt: stack underflow");
    std::vector<int> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<int> PopToMark() {
    if (marks_.empty()) ThrowPickleError("is corrupt: no MARK on the stack");
    const size_t mark = marks_.back();
    marks_.pop_back();
    return PopMany(stack_.size() - mark);
  }

  int Pop() { return PopMany(1)[0]; }
  int Top() { return stack_.emplace_back(Pop()); }

  bool Extend(std::vector<int> Value::* member, const std::vector<int>& new_items) {
    if (member == &Value::entries && new_items.size() % 2 != 0)
      ThrowPickleError("is corrupt: a dict key has no value");
    (values_[Top()].*member).append_range(new_items);
    return true;
  }

  bool StoreMemo(uint64_t key) {
    memo_[key] = Top();
    return true;
  }

  bool LoadMemo(uint64_t key) {
    if (!memo_.contains(key)) ThrowPickleError("is corrupt: unknown memo key");
    stack_.push_back(memo_[key]);
    return true;
  }

  // clang-format off
  bool RunLiteralOpcode(char opcode) {
    switch (opcode) {
      case 'N': case '\x88': case '\x89': return Push({});  // None, True and False
      case 'G': ReadBytes(8); return Push({});                   // A float
      case 'K': return Push({Kind::kInteger, static_cast<int64_t>(ReadUnsigned(1))});
      case 'M': return Push({Kind::kInteger, static_cast<int64_t>(ReadUnsigned(2))});
      case 'J': return PushSigned(4);
      case '\x8a': return PushSigned(ReadUnsigned(1));
      case 'U': case 'C': case '\x8c': return PushString(1);
      case 'T': case 'B': case 'X': return PushString(4);
      case ')': case ']': case '\x8f': return Push({Kind::kSequence});
      case '}': return Push({Kind::kDict});
      case 'c': ReadLine(); return Push({Kind::kGlobal, 0, ReadLine()});
      default: return false;
    }
  }

  bool RunContainerOpcode(char opcode) {
    const auto push = [&](Kind kind, std::vector<int> items) {
      return Push({.kind = kind, .items = std::move(items)});
    };
    switch (opcode) {
      case '\x85': return push(Kind::kSequence, PopMany(1));
      case '\x86': return push(Kind::kSequence, PopMany(2));
      case '\x87': return push(Kind::kSequence, PopMany(3));
      case 't': case '\x91': return push(Kind::kSequence, PopToMark());
      case 'R': case '\x81': return push(Kind::kCall, PopMany(2));
      case '\x92': return push(Kind::kCall, PopMany(3));
      case 'Q': return push(Kind::kPersistent, PopMany(1));
      case '\x93': return Push({Kind::kGlobal, 0, values_[PopMany(2)[1]].text});
      case 'a': return Extend(&Value::items, PopMany(1));
      case 'e': case '\x90': return Extend(&Value::items, PopToMark());
      case 's': return Extend(&Value::entries, PopMany(2));
      case 'u': return Extend(&Value::entries, PopToMark());
      default: return false;
    }
  }

  bool RunControlOpcode(char opcode) {
    switch (opcode) {
      case '\x80': ReadBytes(1); return true;        // The protocol
      case '\x95': ReadBytes(8); return true;        // A frame
      case 'b': case '0': Pop(); return true;  // Object state is not needed.
      case '1': PopToMark(); return true;
      case '(': marks_.push_back(stack_.size()); return true;
      case 'q': return StoreMemo(ReadUnsigned(1));
      case 'r': return StoreMemo(ReadUnsigned(4));
      case '\x94': return StoreMemo(memo_.size());
      case 'h': return LoadMemo(ReadUnsigned(1));
      case 'j': return LoadMemo(ReadUnsigned(4));
      default: return false;
    }
  }
  // clang-format on

  std::string_view bytes_;
  std::vector<Value> values_;
  std::vector<int> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, int> memo_;
};

// Reads one tensor's call to _rebuild_tensor_v2.
class TensorReader {
 public:
  TensorReader(const Pickle& pickle, std::string_view name) : pickle_(pickle), name_(name) {}

  TensorLayout Read(const Value& call) const {
    const Value& arguments = GetItem(call, 1, Kind::kSequence);
    const Value& storage = GetItem(GetItem(arguments, 0, Kind::kPersistent), 0, Kind::kSequence);
    TensorLayout layout{ReadIdentifier(GetItem(storage, 1, Kind::kGlobal)),
                        ReadIdentifier(GetItem(storage, 2, Kind::kString)),
                        ReadCount(storage, 4),
                        ReadCount(arguments, 1),
                        ReadCounts(GetItem(arguments, 2, Kind::kSequence)),
                        ReadCounts(GetItem(arguments, 3, Kind::kSequence))};
    Require(layout.shape.size() == layout.strides.size());
    int64_t last_index = layout.offset;
    for (size_t i = 0; i < layout.shape.size(); ++i)
      last_index += (layout.shape[i] - 1) * layout.strides[i];
    Require(last_index < layout.storage_size || std::ranges::contains(layout.shape, 0));
    return layout;
  }

 private:
  void Require(bool condition) const {
    if (!condition) throw std::invalid_argument("tensor " + std::string(name_) + " is corrupt");
  }

  const Value& GetItem(const Value& parent, size_t index, Kind kind) const {
    Require(index < parent.items.size() && pickle_.values[parent.items[index]].kind == kind);
    return pickle_.values[parent.items[index]];
  }

  // Accepts only alphanumeric text, because a storage key becomes part of a path.
  std::string ReadIdentifier(const Value& value) const {
    Require(value.text.size() <= kMaxNameLength &&
            std::ranges::all_of(value.text, [](unsigned char c) { return std::isalnum(c) != 0; }));
    return std::string(value.text);
  }

  int64_t ReadCount(const Value& parent, size_t index) const {
    const int64_t count = GetItem(parent, index, Kind::kInteger).integer;
    Require(count >= 0 && count <= kMaxCount);
    return count;
  }

  std::vector<int64_t> ReadCounts(const Value& sequence) const {
    Require(sequence.items.size() <= kMaxRank);
    std::vector<int64_t> counts(sequence.items.size());
    for (size_t i = 0; i < counts.size(); ++i) counts[i] = ReadCount(sequence, i);
    return counts;
  }

  const Pickle& pickle_;
  std::string_view name_;
};

}  // namespace

std::map<std::string, TensorLayout> IndexTensors(std::string_view bytes) {
  const Pickle pickle = Unpickler(bytes).Run();
  const auto& values = pickle.values;
  const std::vector<int>& root_entries = values[pickle.root].entries;
  const std::vector<int>* entries = &root_entries;
  for (size_t i = 0; i < root_entries.size(); i += 2) {
    if (values[root_entries[i]].text == "net") entries = &values[root_entries[i + 1]].entries;
  }
  if (entries->size() > 2 * kMaxTensors) throw std::invalid_argument("it has too many tensors");

  std::map<std::string, TensorLayout> tensors;
  for (size_t i = 0; i < entries->size(); i += 2) {
    const std::string_view name = values[(*entries)[i]].text.substr(0, kMaxNameLength);
    const Value& value = values[(*entries)[i + 1]];
    if (value.kind != Kind::kCall || values[value.items[0]].text != "_rebuild_tensor_v2") continue;
    tensors[std::string(name)] = TensorReader(pickle, name).Read(value);
  }
  if (tensors.empty()) throw std::invalid_argument("it has no tensors under `net` or at its root");
  return tensors;
}

}  // namespace epipole::checkpoint
