#include "tests/fuzz/mutator.h"

#include <array>
#include <cmath>
#include <cstring>
#include <memory>

namespace epipole::fuzz {
namespace {

namespace pb = google::protobuf;

double MutateNumber(double value, std::minstd_rand& random) {
  const std::array<double, 20> choices = {
      0,   1,    -1,     1e-300, 1e-7,   1e7,       1e14,      1e300,     -1e14,     INFINITY,
      NAN, 0.49, 2.15e9, 9.3e18, -value, value + 1, value - 1, value * 8, value / 8, value * 1.1};
  return choices[random() % choices.size()];
}

template <typename Integer>
Integer MutateInteger(Integer value, std::minstd_rand& random) {
  using Limits = std::numeric_limits<Integer>;
  const double number = MutateNumber(static_cast<double>(value), random);
  if (!(number > static_cast<double>(Limits::min()))) return Limits::min();
  return number < static_cast<double>(Limits::max()) ? static_cast<Integer>(number) : Limits::max();
}

std::string MutateString(std::string text, bool is_bytes, std::minstd_rand& random) {
  if (!is_bytes) {
    const std::array<std::string, 7> names = {
        "", "cam1", "cam2", "ball1", "ball2", "fake", std::string(32, 'a')};
    return names[random() % names.size()];
  }
  const size_t size = text.size();
  text.resize(size + 1 + random() % 2 * 16);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  return text;
}

}  // namespace

void MutateField(pb::Message& message, std::minstd_rand& random) {
  const pb::Descriptor& type = *message.GetDescriptor();
  const pb::Reflection& reflection = *message.GetReflection();
  if (type.field_count() == 0) return;
  std::vector<const pb::FieldDescriptor*> present;
  reflection.ListFields(message, &present);
  const pb::FieldDescriptor* field =
      present.empty() || random() % 4 == 0
          ? type.field(static_cast<int>(random() % type.field_count()))
          : present[random() % present.size()];
  if (random() % 16 == 0) return reflection.ClearField(&message, field);

  const int size = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
  const int index = size == 0 ? 0 : static_cast<int>(random() % size);
  if (size > 0 && random() % 16 == 0) return reflection.RemoveLast(&message, field);
  const bool appends = field->is_repeated() && (size == 0 || random() % 16 == 0);

  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CHANGE(Kind, other)                                                                       \
  {                                                                                               \
    const auto change = [&](const auto& value) { return other; };                                 \
    using Value = decltype(reflection.Get##Kind(message, field));                                 \
    if (appends) return reflection.Add##Kind(&message, field, change(Value{}));                   \
    if (size == 0)                                                                                \
      return reflection.Set##Kind(&message, field, change(reflection.Get##Kind(message, field))); \
    return reflection.SetRepeated##Kind(                                                          \
        &message, field, index, change(reflection.GetRepeated##Kind(message, field, index)));     \
  }
  switch (field->cpp_type()) {
    case pb::FieldDescriptor::CPPTYPE_DOUBLE:
      CHANGE(Double, MutateNumber(value, random))
    case pb::FieldDescriptor::CPPTYPE_FLOAT:
      CHANGE(Float, static_cast<float>(MutateNumber(value, random)))
    case pb::FieldDescriptor::CPPTYPE_INT32:
      CHANGE(Int32, MutateInteger(value, random))
    case pb::FieldDescriptor::CPPTYPE_INT64:
      CHANGE(Int64, MutateInteger(value, random))
    case pb::FieldDescriptor::CPPTYPE_UINT32:
      CHANGE(UInt32, MutateInteger(value, random))
    case pb::FieldDescriptor::CPPTYPE_UINT64:
      CHANGE(UInt64, MutateInteger(value, random))
    case pb::FieldDescriptor::CPPTYPE_ENUM:
      CHANGE(EnumValue, MutateInteger(value, random))
    case pb::FieldDescriptor::CPPTYPE_BOOL:
      CHANGE(Bool, !value)
    case pb::FieldDescriptor::CPPTYPE_STRING:
      CHANGE(String, MutateString(value, field->type() == pb::FieldDescriptor::TYPE_BYTES, random))
    case pb::FieldDescriptor::CPPTYPE_MESSAGE:
      break;
  }
#undef CHANGE
  if (!field->is_repeated())
    return MutateField(*reflection.MutableMessage(&message, field), random);
  if (!appends)
    return MutateField(*reflection.MutableRepeatedMessage(&message, field, index), random);
  pb::Message& added = *reflection.AddMessage(&message, field);
  if (size > 0) added.CopyFrom(reflection.GetRepeatedMessage(message, field, index));
  MutateField(added, random);
}

size_t MutateMessage(uint8_t* data, size_t size, size_t max_size, unsigned random_seed,
                     const pb::Message& seed) {
  std::minstd_rand random(random_seed);
  if (random() % 16 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::unique_ptr<pb::Message> message(seed.New());
  if (random() % 64 == 0 || !message->ParseFromArray(data, static_cast<int>(size))) {
    message->CopyFrom(seed);
  }
  MutateField(*message, random);
  if (message->ByteSizeLong() > max_size) return size;
  return message->SerializeToArray(data, static_cast<int>(max_size)) ? message->GetCachedSize() : 0;
}

}  // namespace epipole::fuzz
