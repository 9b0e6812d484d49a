#include "server/conversion/snapshot.h"

#include <random>

#include "core/tracking/state.h"
#include "epipole/v1/state.pb.h"
#include "tests/support/data.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/support/model.h"
#include "tests/support/scenario.h"

namespace epipole::conversion {
namespace {

v1::SessionState ReadReleasedSnapshot(const std::string& name) {
  v1::SessionState proto;
  EXPECT_TRUE(proto.ParseFromString(ReadFile(kTestData / "released" / (name + ".snapshot"))));
  return proto;
}

// Sets each double below `message` to NaN in turn, and expects `root` to be rejected by its path.
void ExpectNanIsReportedByPath(const v1::SessionState& root, google::protobuf::Message& message,
                               const std::string& prefix) {
  const auto& reflection = *message.GetReflection();
  for (int number = 0; number < message.GetDescriptor()->field_count(); ++number) {
    const auto* field = message.GetDescriptor()->field(number);
    if (field->name() == "rig" || field->name() == "area") continue;  // Validated as in a request.
    const bool is_repeated = field->is_repeated();
    for (int i = 0; i < (is_repeated ? reflection.FieldSize(message, field) : 1); ++i) {
      const std::string path =
          absl::StrCat(prefix, field->name(), is_repeated ? absl::StrCat("[", i, "]") : "");
      if (field->message_type() != nullptr && is_repeated) {
        ExpectNanIsReportedByPath(root, *reflection.MutableRepeatedMessage(&message, field, i),
                                  path + ".");
      } else if (field->message_type() != nullptr && reflection.HasField(message, field)) {
        ExpectNanIsReportedByPath(root, *reflection.MutableMessage(&message, field), path + ".");
      } else if (field->cpp_type() == google::protobuf::FieldDescriptor::CPPTYPE_DOUBLE) {
        const std::string original = message.SerializeAsString();
        if (is_repeated) {
          reflection.SetRepeatedDouble(&message, field, i, NAN);
        } else {
          reflection.SetDouble(&message, field, NAN);
        }
        EXPECT_TRUE(IsInvalidArgumentWith(ParseSnapshot(root.SerializeAsString()),
                                          {path + " is nan; expected a value in ["}));
        // Parsing `message` again replaces only its children, to which no reference is held.
        ASSERT_TRUE(message.ParseFromString(original));
      }
    }
  }
}

TEST(Snapshot, RejectsNanInEveryDoubleFieldByPath) {
  for (const char* name : {"objects", "people_bev", "people_detections"}) {
    v1::SessionState proto = ReadReleasedSnapshot(name);
    ExpectNanIsReportedByPath(proto, proto, "");
  }
}

TEST(Snapshot, ErrorNamesFieldValueAndRule) {
  const auto get_error = [](const char* name, const std::function<void(v1::SessionState&)>& edit) {
    v1::SessionState proto = ReadReleasedSnapshot(name);
    edit(proto);
    return std::string(ParseSnapshot(proto.SerializeAsString()).status().message());
  };
  EXPECT_EQ(
      get_error("objects",
                [](auto& proto) { proto.mutable_targets(0)->mutable_views(1)->set_score(1.7); }),
      "targets[0].views[1].score is 1.7; expected a value in [0, 1]");
  EXPECT_EQ(get_error("objects", [](auto& proto) { proto.mutable_targets(0)->add_views(); }),
            "targets[0].views has size 4; expected 3");
  EXPECT_EQ(
      get_error("objects", [](auto& proto) { proto.add_targets()->CopyFrom(proto.targets(0)); }),
      "targets[1].id is 'object1'; expected a unique id");
  EXPECT_EQ(
      get_error("objects", [](auto& proto) { proto.mutable_health(2)->set_debounce_steps(9); }),
      "health[2].debounce_steps is 9; expected a value in [0, 8]");
  EXPECT_EQ(
      get_error("people_bev",
                [](auto& proto) { proto.mutable_mot()->mutable_people(0)->add_query_point(1); }),
      "mot.people[0].query_point has size 3; expected 2");
  EXPECT_EQ(
      get_error("people_detections", [](auto& proto) { proto.mutable_mot()->set_last_id(0); }),
      "mot.people[0].id is 1; expected a value in [0, 0]");
}

TEST(Snapshot, RoundTripsFullState) {
  Scenario scenario{.world = synth::MakeDemoWorld(), .frame_count = 12, .target_count = 2};
  const SessionState state = scenario.Run().state;
  const SnapshotMetadata provenance{"name", "digest", {3, 2, 1}};
  const Snapshot parsed = ValueOrThrow(ParseSnapshot(SerialiseSnapshot(provenance, state)));
  EXPECT_TRUE(parsed.metadata == provenance);
  EXPECT_TRUE(parsed.state == state);
}

TEST(Snapshot, ReportsNewerFormatVersion) {
  v1::SessionState proto;
  proto.set_format_version(99);
  EXPECT_TRUE(IsInvalidArgumentWith(ParseSnapshot(proto.SerializeAsString()), {"99", "upgrade"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ParseSnapshot(""), {"corrupt"}));
}

TEST(Snapshot, CorruptSnapshotIsRejectedOrValid) {
  FrameSet next;
  Scenario scenario{.rig = synth::MakeRingRig(2, 320, 180), .frame_count = 3};
  scenario.edit = [&](const FrameSet& set, const auto&) { next = set; };
  const std::string original = SerialiseSnapshot({"sam2"}, scenario.Run().state);
  ++next.number;
  std::mt19937 random(8);
  int rejected_count = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::string bytes = original;
    // The rig is at the start and the Kalman filter at the end; the rest is mostly features.
    const size_t offset = random() % 600;
    bytes[trial % 2 == 0 ? offset : bytes.size() - 1 - offset] = static_cast<char>(random());
    auto parsed = ParseSnapshot(bytes);
    if (!parsed.ok() ||
        !ValidateTemplateMemory(parsed->state, GetDefaultModel().object_model()->spec()).ok()) {
      ++rejected_count;
    } else if (const auto result = RunSingleStep(parsed->state, next); result.ok()) {
      for (const TargetResult& target : result->targets) {
        EXPECT_TRUE(!target.world || target.world->position.allFinite()) << trial;
      }
    } else {
      EXPECT_TRUE(IsInvalidArgumentWith(result, {})) << trial;
    }
  }
  EXPECT_GT(rejected_count, 10);
}

}  // namespace
}  // namespace epipole::conversion
