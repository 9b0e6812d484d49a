#include <gmock/gmock.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "tests/support/certificates.h"
#include "tests/support/program.h"

namespace epipole {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// Reads the address from the first line of the server's log.
std::string WaitForListenAddress(const Process& server) {
  EXPECT_TRUE(WaitUntil([&] { return server.err().find('\n') != std::string::npos; }));
  const std::string log = server.err();
  return nlohmann::json::parse(log.substr(0, log.find('\n'))).at("listen");
}

TEST(Serve, GivesTheSameResultsAsTrackingInProcessAndStopsCleanly) {
  const TempDirectory scene;
  WriteScene(scene, 8);
  Process server({EPIPOLE_PROGRAM, "serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"});
  const std::string address = WaitForListenAddress(server);
  const ProcessResult remote = RunEpipole({"track", scene.path(), "--server", address});
  ASSERT_EQ(remote.status, 0) << remote.err;
  EXPECT_EQ(remote.out, RunEpipole({"track", scene.path()}).out);
  EXPECT_THAT(RunEpipole({"models", "--server", address}).out, HasSubstr("sam2-fine"));
  EXPECT_THAT(RunEpipole({"serve", "--listen", address, "--admin", ""}).err,
              HasSubstr("cannot listen"));

  server.SendSignal(SIGTERM);
  EXPECT_EQ(server.Wait(), 0);
  std::vector<std::string> events;
  for (const std::string_view line : absl::StrSplit(server.err(), '\n', absl::SkipEmpty())) {
    events.push_back(nlohmann::json::parse(line).at("event"));
  }
  EXPECT_THAT(events, testing::ElementsAre("serving", "session opened", "stream ended", "draining",
                                           "stopped"));
  const ProcessResult after_shutdown = RunEpipole({"track", scene.path(), "--server", address});
  EXPECT_EQ(after_shutdown.status, 1);
  EXPECT_THAT(after_shutdown.err, HasSubstr(address));
}

TEST(Serve, ReadsConfigFileAndRejectsUnknownKeys) {
  const TempDirectory directory;
  const std::string config = directory.Write(
      "a.toml", "listen = \"127.0.0.1:0\"\nadmin = \"wrong\"\nmodel = \"sam2-fine\"\n");
  const Process server({EPIPOLE_PROGRAM, "serve", "--config", config, "--admin", "127.0.0.1:0"});
  EXPECT_THAT(RunEpipole({"models", "--server", WaitForListenAddress(server)}).out,
              AllOf(HasSubstr("sam2-fine"), Not(HasSubstr("sam2 "))));

  const ProcessResult result =
      RunEpipole({"serve", "--config", directory.Write("b.toml", "lisen = \"x\"\n")});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, AllOf(HasSubstr("b.toml"), HasSubstr("lisen")));
}

TEST(Serve, PrecedenceIsFlagsThenEnvironmentThenConfig) {
  const TempDirectory directory;
  const std::string config = directory.Write("a.toml", "listen = \"wrong\"\nmodel = \"wrong\"\n");
  const Process server({"env", "EPIPOLE_SERVE_CONFIG=" + config, "EPIPOLE_SERVE_LISTEN=127.0.0.1:0",
                        "EPIPOLE_SERVE_ADMIN=wrong", "EPIPOLE_SERVE_MODEL=sam2-fine,sam2",
                        EPIPOLE_PROGRAM, "serve", "--admin", ""});
  EXPECT_THAT(RunEpipole({"models", "--server", WaitForListenAddress(server)}).out,
              AllOf(testing::StartsWith("sam2-fine"), HasSubstr("sam2 ")));

  for (const std::string name : {"EPIPOLE_SERVE_MAX_SESION", "EPIPOLE_SERVE_MAX_SESSIONS"}) {
    Process rejected({"env", name + "=many", EPIPOLE_PROGRAM, "serve", "--listen", "127.0.0.1:0"});
    EXPECT_EQ(rejected.Wait(), 2);
    EXPECT_THAT(rejected.err(), HasSubstr(name));
  }
  Process empty_tenants(
      {"env", "EPIPOLE_SERVE_TENANTS=", EPIPOLE_PROGRAM, "serve", "--listen", "127.0.0.1:0"});
  EXPECT_EQ(empty_tenants.Wait(), 2);
  EXPECT_THAT(empty_tenants.err(), HasSubstr("tenants has no value"));
}

TEST(Serve, TracksOverMutualTlsWithAToken) {
  const TempDirectory scene, secrets;
  WriteScene(scene, 3);
  const CertificateAuthority authority;
  const auto [cert, key] = authority.IssueCertificate("both.example");
  const std::string token = "the-token-of-the-lab";
  const Process server(
      {EPIPOLE_PROGRAM, "serve", "--listen", "127.0.0.1:0", "--admin", "", "--model", "sam2",
       "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", authority.cert_file(), "--tenants",
       secrets.Write("t.json", R"({"tenants": [{"name": "lab", "tokens": [")" + token + "\"]}]}")});
  std::vector<std::string> track = {"track",      scene.path(),
                                    "--server",   WaitForListenAddress(server),
                                    "--tls-ca",   authority.cert_file(),
                                    "--tls-cert", cert,
                                    "--tls-key",  key};
  EXPECT_THAT(RunEpipole(track).err, HasSubstr("needs a tenant's token"));
  track.insert(track.end(), {"--token-file", secrets.Write("token", token)});
  EXPECT_THAT(RunEpipole(track).out, HasSubstr("2,ball,cam2"));
  EXPECT_THAT(server.err(), AllOf(HasSubstr("\"tenant\":\"lab\""), Not(HasSubstr(token))));
}

TEST(Serve, NonLoopbackAddressRequiresInsecureFlag) {
  // The model does not exist, so the server exits before it listens.
  for (const std::string insecure : {"false", "0", "true"}) {
    Process server({"env", "EPIPOLE_SERVE_INSECURE=" + insecure, EPIPOLE_PROGRAM, "serve",
                    "--listen", "0.0.0.0:0", "--model", "missing"});
    EXPECT_EQ(server.Wait(), 2);
    EXPECT_THAT(server.err(), HasSubstr(insecure == "true" ? "no model" : "--insecure"));
  }
  EXPECT_THAT(RunEpipole({"serve", "--listen", "0.0.0.0:0", "--model", "missing"}).err,
              HasSubstr("--insecure"));
}

TEST(Bench, ReportsTimeByStage) {
  const ProcessResult result = RunEpipole(
      {"bench", "--size", "320x180", "--frames", "5", "--sessions", "2", "--jpeg", "90"});
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, AllOf(testing::ContainsRegex("visible_views +4.00"),
                                HasSubstr("decode_ms"), HasSubstr("p99")));
}

}  // namespace
}  // namespace epipole
