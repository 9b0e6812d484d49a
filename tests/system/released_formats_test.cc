// Opens the files in tests/data/released, which the released version wrote.
#include <ATen/core/Tensor.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/message_differencer.h>

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "clients/cpp/client.h"
#include "core/datasets/results.h"
#include "core/nn/weights/safetensors.h"
#include "core/train/trainer.h"
#include "server/store/valkey.h"
#include "tests/support/cluster.h"
#include "tests/support/data.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"

namespace epipole {
namespace {

namespace pb = google::protobuf;
using nlohmann::json;
using TensorShapes = std::map<std::string, nn::Shape>;

const std::filesystem::path kReleased = kTestData / "released";

template <typename Message>
Message ParseMessage(const std::string& bytes) {
  Message message;
  EXPECT_TRUE(message.ParseFromString(bytes));
  return message;
}

std::vector<std::string> SplitLines(const std::string& text) {
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

// Compares the fields that `expected` sets, with a tolerance for another CPU's rounding.
void ExpectApproximatelyEqual(const pb::Message& actual, const pb::Message& expected) {
  pb::util::DefaultFieldComparator comparator;
  comparator.set_float_comparison(pb::util::DefaultFieldComparator::APPROXIMATE);
  comparator.SetDefaultFractionAndMargin(1e-3, 1e-3);
  std::string differences;
  pb::util::MessageDifferencer differencer;
  differencer.set_field_comparator(&comparator);
  differencer.set_scope(pb::util::MessageDifferencer::PARTIAL);
  differencer.ReportDifferencesToString(&differences);
  EXPECT_TRUE(differencer.Compare(expected, actual)) << differences;
}

// Checks that `session` holds the state of the fixture `name`, and continues as it did.
void ExpectResumedState(client::Session& session, const std::string& name) {
  EXPECT_EQ(session.info().warning(), "") << "the model digest must match";
  EXPECT_TRUE(ValueOrThrow(session.TakeSnapshot()).state() ==
              ReadFile(kReleased / (name + ".snapshot")));
  auto expected = ParseMessage<v1::FrameResult>(ReadFile(kReleased / (name + ".next_result.pb")));
  expected.clear_durable();
  const v1::FrameResult actual = ValueOrThrow(
      session.Track(ParseMessage<v1::FrameSet>(ReadFile(kReleased / (name + ".next_frames.pb")))));
  EXPECT_EQ(actual.targets_size(), expected.targets_size());
  ExpectApproximatelyEqual(actual, expected);
}

TensorShapes ReadTensorShapes(const std::string& safetensors_file) {
  const std::string bytes = ReadFile(safetensors_file);
  uint64_t header_size = 0;
  bytes.copy(reinterpret_cast<char*>(&header_size), sizeof header_size);
  const json header = json::parse(bytes.substr(sizeof header_size, header_size));
  TensorShapes shapes;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") shapes[name] = entry.at("shape").get<nn::Shape>();
  }
  return shapes;
}

// Returns the path of every key in the JSON Lines `text`, without array indices.
std::set<std::string> ListJsonKeys(const std::string& text) {
  std::set<std::string> keys;
  for (const std::string& line : SplitLines(text)) {
    const json leaves = json::parse(line).flatten();
    for (const auto& leaf : leaves.items()) {
      std::string key = leaf.key();
      std::erase_if(key, [](char c) { return c >= '0' && c <= '9'; });
      keys.insert(key);
    }
  }
  return keys;
}

class ReleasedFormats : public testing::Test {
 protected:
  ProcessResult RunInDirectory(std::vector<std::string> command) const {
    command.insert(command.begin(), {EPIPOLE_CMAKE, "-E", "chdir", directory_.path()});
    Process process(std::move(command));
    const ProcessResult result{process.Wait(), process.out(), process.err()};
    if (result.status != 0) throw std::runtime_error(result.err);
    return result;
  }

  // Extracts the training run of `network`, and returns the path of its final weights.
  std::string ExtractRun(const std::string& network) const {
    RunInDirectory({EPIPOLE_CMAKE, "-E", "tar", "xf", kReleased / (network + ".tar.xz")});
    return directory_ / (network + ".safetensors");
  }

  static void ExpectSnapshotResumes(const std::string& name, const std::string& model) {
    const ReplicaProcess replica({"--model", model, "--device", "cpu", "--precision", "fp32"});
    v1::ResumeSession resume;
    resume.mutable_snapshot()->set_state(ReadFile(kReleased / (name + ".snapshot")));
    ExpectResumedState(*ValueOrThrow(client::Client(replica.address()).Resume(resume)), name);
  }

  void ExpectCheckpointResumes(const std::string& network, const std::string& subcommand) const {
    const std::string weights_file = ExtractRun(network);
    const std::string checkpoint_file =
        directory_ / "resumed.safetensors.run/checkpoint.safetensors";
    TensorShapes shapes = ReadTensorShapes(checkpoint_file);
    std::erase_if(shapes, [](const auto& entry) {
      return entry.first.starts_with("mean.") || entry.first.starts_with("square.");
    });
    const train::RunState checkpoint =
        train::ReadCheckpoint(checkpoint_file, shapes, /*on_gpu=*/false);
    train::WriteCheckpoint(checkpoint, directory_ / "copy.safetensors");
    EXPECT_TRUE(ReadFile(directory_ / "copy.safetensors") == ReadFile(checkpoint_file));

    const ProcessResult result =
        RunInDirectory({EPIPOLE_PROGRAM, "train", subcommand, "scene", "--validation", "scene",
                        "--config", "config.toml", "--init", "init.safetensors", "--device", "cpu",
                        "--threads", "1", "--output", "resumed.safetensors"});
    EXPECT_THAT(result.err, testing::HasSubstr("from step 2"));
    shapes = ReadTensorShapes(weights_file);
    ASSERT_EQ(ReadTensorShapes(directory_ / "resumed.safetensors"), shapes);
    const auto expected_weights = nn::OpenSafetensors(weights_file);
    const auto actual_weights = nn::OpenSafetensors(directory_ / "resumed.safetensors");
    // The error is relative to the last two steps' update. The batch norms' statistics change by
    // far more than the parameters, so they are compared apart.
    for (const bool is_statistic : {false, true}) {
      double squared_error = 0;
      double squared_update = 0;
      for (const auto& [name, shape] : shapes) {
        if (name.contains(".running_") != is_statistic) continue;
        const at::Tensor expected = expected_weights->Read(name, shape);
        squared_error +=
            expected.sub(actual_weights->Read(name, shape)).square().sum().item<double>();
        if (!checkpoint.parameters.contains(name)) continue;  // The hyperparameters.
        squared_update +=
            expected.sub(checkpoint.parameters.at(name)).square().sum().item<double>();
      }
      EXPECT_LT(std::sqrt(squared_error / squared_update), 0.1) << is_statistic;
    }
  }

  // Checks the fixtures `name`.csv and `name`.jsonl, which `track` wrote with `arguments`.
  void ExpectResultFormats(const std::string& name, std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {EPIPOLE_PROGRAM, "track"});
    const std::vector<std::string> rows = SplitLines(ReadFile(kReleased / (name + ".csv")));
    EXPECT_EQ(SplitLines(RunInDirectory(arguments).out).at(0), rows.at(0));
    const Results results = ValueOrThrow(ReadResultsCsv(kReleased / (name + ".csv")));
    for (const std::string& row : std::span(rows).subspan(1)) {
      const std::vector<std::string> cells = absl::StrSplit(row, ',');
      const auto get_number = [&](int column) { return std::stod(cells.at(column)); };
      const PredictedTrack& track = results.targets.at(cells[1]);
      const int64_t frame = std::stoi(cells[0]);
      const PredictedBox& view = track.boxes.at(cells[2]).at(frame);
      EXPECT_EQ(view.box, (Box{{get_number(3), get_number(4)}, {get_number(5), get_number(6)}}));
      EXPECT_EQ(view.visible, cells[7] == "1");
      EXPECT_EQ(track.positions.at(frame),
                Eigen::Vector3d(get_number(9), get_number(10), get_number(11)));
    }

    const std::string released_lines = ReadFile(kReleased / (name + ".jsonl"));
    arguments.insert(arguments.end(), {"--output", "results.jsonl"});
    RunInDirectory(arguments);
    EXPECT_EQ(ListJsonKeys(ReadFile(directory_ / "results.jsonl")), ListJsonKeys(released_lines));
    for (const std::string& line : SplitLines(released_lines)) {
      json object = json::parse(line);
      object.erase("format_version");
      v1::FrameResult result;
      ValueOrThrow(pb::util::JsonStringToMessage(object.dump(), &result));
    }
  }

  TempDirectory directory_;
};

TEST_F(ReleasedFormats, ObjectSnapshotResumesWithItsWeights) {
  ExpectSnapshotResumes("objects", ExtractRun("mitracker"));
}

TEST_F(ReleasedFormats, BevSnapshotResumesWithItsWeights) {
  ExpectSnapshotResumes("people_bev", ExtractRun("mvtracktrans"));
}

TEST_F(ReleasedFormats, DetectionsSnapshotResumes) {
  ExpectSnapshotResumes("people_detections", "detections");
}

TEST_F(ReleasedFormats, StoreRecordIsListedResumedAndRewrittenWithTheSameFields) {
  const json record = json::parse(ReadFile(kReleased / "store_record.json"));
  const std::string key = record.at("key");
  const std::string session_id = record.at("session_id");
  auto fields = record.at("text_fields").get<std::map<std::string, std::string>>();
  for (const auto& [name, value] : record.at("base64_fields").items()) {
    ASSERT_TRUE(absl::Base64Unescape(value.get<std::string>(), &fields[name]));
  }
  std::vector<server::Valkey::Command> commands = {
      {"ZADD", record.at("index_key"), "+inf", session_id}};
  std::vector<std::string> field_names;
  for (const auto& [name, value] : fields) {
    commands.push_back({"HSET", key, name, value});
    field_names.push_back(name);
  }
  const ValkeyProcess valkey;
  ValueOrThrow(
      server::Valkey(ValueOrThrow(server::ValkeyAddress::Parse(valkey.url(), ""))).Run(commands));

  const ReplicaProcess replica({"--store", valkey.url()});
  const client::Client client(replica.address());
  ASSERT_TRUE(WaitUntil([&] { return client.GetSession(session_id).ok(); }));
  ExpectApproximatelyEqual(ValueOrThrow(client.GetSession(session_id)),
                           ParseMessage<v1::GetSessionResponse>(fields["description"]));
  const v1::ListSessionsResponse list = ValueOrThrow(client.ListSessions());
  ASSERT_EQ(list.sessions_size(), 1);
  ExpectApproximatelyEqual(list.sessions(0), ParseMessage<v1::SessionInfo>(fields["summary"]));

  v1::ResumeSession resume;
  resume.set_session_id(session_id);
  const auto session = ValueOrThrow(client.Resume(resume));
  EXPECT_EQ(session->info().epoch().generation(), std::stoi(fields["generation"]) + 1);
  ExpectResumedState(*session, "people_detections");
  ASSERT_TRUE(WaitUntil([&] {
    return SplitLines(valkey.RunCommand({"HGET", key, "tracked"})).at(0) != fields["tracked"];
  }));
  EXPECT_THAT(SplitLines(valkey.RunCommand({"HKEYS", key})),
              testing::UnorderedElementsAreArray(field_names));
}

TEST_F(ReleasedFormats, MitrackerCheckpointResumesToTheReleasedWeights) {
  ExpectCheckpointResumes("mitracker", "object");
}

TEST_F(ReleasedFormats, MvTrackTransCheckpointResumesToTheReleasedWeights) {
  ExpectCheckpointResumes("mvtracktrans", "crowd");
}

TEST_F(ReleasedFormats, ObjectResultsKeepTheirColumnsAndKeys) {
  ExpectResultFormats("objects", {"scene", "--model", ExtractRun("mitracker"), "--device", "cpu"});
}

TEST_F(ReleasedFormats, PeopleResultsKeepTheirColumnsAndKeys) {
  ExpectResultFormats("people", {kReleased / "detections", "--people"});
}

}  // namespace
}  // namespace epipole
