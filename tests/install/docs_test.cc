// Runs the shell examples of the README and the docs, each page in its own temporary directory.
#include <csignal>
#include <list>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/synth/world.h"
#include "tests/support/certificates.h"
#include "tests/support/datasets.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"
#include "tests/support/rtsp_cameras.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

const fs::path kSource = EPIPOLE_SOURCE;

// Commands that start with one of these prefixes are not run.
constexpr std::string_view kSkippedPrefixes[] = {
    "#",
    // These take Docker, a cluster or a GPU. Deploy.Chart installs the chart.
    "docker ", "kubectl ", "helm install ", "EPIPOLE_CUDA=1 ./run epipole serve", "bench/gpu.sh",
    // These build and run the tests themselves.
    "./run test", "EPIPOLE_CUDA=1 ./run test", "micromamba create ", "cmake --preset ",
    "scripts/fuzz.sh", "scripts/sanitize.sh",
    // Install.Package and the Python client's tests cover these.
    "./run package", "pip install ",
    // Benchmarks, which take minutes and need PyTorch or third-party footage.
    "./run bench", "python3 bench/", "taskset ", "build/release/epipole_time_models"};

std::vector<std::string> ExtractShellCommands(const std::string& page) {
  std::vector<std::string> commands;
  bool in_shell_block = false;
  const std::string text = absl::StrReplaceAll(page, {{"\\\n", " "}});
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    if (line.starts_with("```")) {
      in_shell_block = line == "```sh";
    } else if (in_shell_block && std::ranges::none_of(kSkippedPrefixes, [&](auto prefix) {
                 return line.starts_with(prefix);
               })) {
      commands.emplace_back(line);
    }
  }
  return commands;
}

std::vector<std::string> ListPagesWithCommands() {
  std::vector<std::string> pages = {"README.md"};
  for (const auto& entry : fs::directory_iterator(kSource / "docs")) {
    if (entry.path().extension() == ".md") pages.push_back(relative(entry.path(), kSource));
  }
  std::erase_if(pages, [](const std::string& page) {
    return ExtractShellCommands(ReadFile(kSource / page)).empty();
  });
  std::ranges::sort(pages);
  return pages;
}

class Docs : public testing::TestWithParam<std::string> {
 protected:
  bool AnyCommandContains(std::string_view substring) const {
    return std::ranges::any_of(commands_,
                               [&](auto& command) { return command.contains(substring); });
  }

  Process& StartCommand(const std::string& command) {
    return processes_.emplace_back(std::vector<std::string>{
        "env", "-C", directory_.path(), "EPIPOLE_SOURCE=" + kSource.string(),
        "EPIPOLE_SERVE_LISTEN=" + address_, "EPIPOLE_SERVE_ADMIN=" + AllocateLoopbackAddress(),
        absl::StrCat("PATH=", build_.string(), ":", std::getenv("PATH")), "bash", "-euo",
        "pipefail", "-c", absl::StrReplaceAll(command, replacements_)});
  }
  void RunCommand(const std::string& command) {
    Process& process = StartCommand(command);
    ASSERT_EQ(process.Wait(), 0) << command << '\n' << process.err();
  }
  // Returns once stderr contains `expected_output`.
  Process& StartAndWaitForOutput(const std::string& command, std::string_view expected_output) {
    Process& process = StartCommand(command);
    WaitUntil(
        [&] { return absl::StrContains(process.err(), expected_output) || process.HasExited(); });
    EXPECT_THAT(process.err(), testing::HasSubstr(expected_output)) << command;
    return process;
  }

  void SetUpFiles() {
    fs::create_symlink(kSource / "tests/install/run_briefly.sh", directory_ / "run");
    fs::create_directory_symlink(kSource / "tests", directory_ / "tests");
    RunCommand(AnyCommandContains("--self-label")
                   ? "epipole synth my-scene --people --count 3 --look-alikes 0 "
                     "--occluders 0 --cameras 2 --frames 9 --fps 3"
                   : "epipole synth my-scene --frames 3");
    RunCommand("cp my-scene/cam1.mp4 clip.mp4; cp clip.mp4 a.mp4; cp my-scene/cam2.mp4 b.mp4");
    Rig pair = synth::MakeRingRig(2, 640, 360);
    pair.cameras[0].id = "left", pair.cameras[1].id = "right";
    WriteRig(directory_, pair);
    if (AnyCommandContains(".pth.tar")) {
      // The reader detects the format from the file's content.
      RunCommand("epipole models init paper-small --output a.safetensors");
      fs::rename(directory_ / "a.safetensors", directory_ / "MITracker_ep0040.pth.tar");
    }
  }

  void SetUpBenchmarks() {
    WriteSequence(objects_, "ashbin1", 3, 0, 3);
    fs::create_directory_symlink(objects_.path(), directory_ / "MVTrack");
    if (!AnyCommandContains("Wildtrack")) return;
    WriteMotBenchmark(crowd_);
    fs::create_directory_symlink(crowd_.path(), directory_ / "Wildtrack");
    for (const char* name : {"mota_gt.txt", "output.txt"}) {
      directory_.Write(name, "3297,1,-1,-1,-1,-1,1,20,30,-1\n");
    }
  }

  void SetUpServers() {
    const std::string host = address_.substr(0, address_.find(':'));
    for (const char* name : {"127.0.0.1", "0.0.0.0", "host"}) {
      replacements_.emplace_back(absl::StrCat(name, ":50051"), address_);
      replacements_.emplace_back(absl::StrCat(name, ":8080"), host + ":18080");
    }
    replacements_.emplace_back("TOKEN=...", "TOKEN=0123456789abcdef");
    directory_.Write("tenants.json",
                     R"({"tenants":[{"name":"lab","tokens":["0123456789abcdef"]}]})");
    if (AnyCommandContains("tls.crt")) {
      const CertificateAuthority authority;
      const CertificateAuthority::Identity identity = authority.IssueCertificate("host", host);
      fs::copy(authority.cert_file(), directory_ / "ca.crt");
      fs::copy(identity.cert_file, directory_ / "tls.crt");
      fs::copy(identity.key_file, directory_ / "tls.key");
    }
    if (AnyCommandContains(":50051") && !AnyCommandContains("epipole serve"))
      StartAndWaitForOutput("epipole serve", "serving");
    if (!AnyCommandContains("rtsp://")) return;
    cameras_.emplace(2);
    WriteRig(directory_, cameras_->renderer().rig());
    for (const int camera : {0, 1}) {
      cameras_->StartPublishing(camera);
      replacements_.emplace_back(
          absl::StrCat("rtsp://user:password@camera", camera + 1, ".example.com/stream"),
          cameras_->GetUrl(camera));
    }
  }

  const std::vector<std::string> commands_ = ExtractShellCommands(ReadFile(kSource / GetParam()));
  const fs::path build_ = fs::path(EPIPOLE_PROGRAM).parent_path();
  const std::string address_ = AllocateLoopbackAddress();
  const TempDirectory directory_, objects_, crowd_;
  std::vector<std::pair<std::string, std::string>> replacements_ = {
      {"EPIPOLE_CUDA=1 ", ""},
      {"build/release", build_},
      {"/opt/epipole", directory_ / "installed"}};
  std::optional<FakeRtspCameras> cameras_;
  std::list<Process> processes_;
};

TEST_P(Docs, ExamplesRun) {
  SetUpFiles();
  SetUpBenchmarks();
  SetUpServers();
  for (const std::string& command : commands_) {
    const auto has = [&](std::string_view substring) { return command.contains(substring); };
    if (has("epipole serve")) {
      StartAndWaitForOutput(command, "serving");
    } else if (has("rtsp://")) {
      ASSERT_THAT(absl::StrReplaceAll(command, replacements_),
                  testing::Not(testing::ContainsRegex("example.com|@[^1]")));
      Process& process = StartAndWaitForOutput(command, "frames");
      process.SendSignal(SIGINT);
      EXPECT_EQ(process.Wait(), 0) << command << '\n' << process.err();
    } else {
      RunCommand(command);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Docs, testing::ValuesIn(ListPagesWithCommands()),
                         [](const auto& page) { return fs::path(page.param).stem().string(); });

}  // namespace
}  // namespace epipole
