// Tracks through nginx, three replicas and Valkey while they are killed, restarted and frozen, and
// compares every response with a fault-free baseline. Prints timings, but fails only on wrong
// results.
#include <CLI/CLI.hpp>
#include <csignal>
#include <fstream>
#include <random>

#include "absl/strings/str_format.h"
#include "tests/support/cluster.h"
#include "tests/support/expect.h"
#include "tests/system/chaos/traffic.h"

namespace epipole::chaos {
namespace {

struct ChaosOptions {
  int seconds = 600;
  int sessions = 16;
  double fps = 3;
  int kills = 20;
  int rollouts = 2;
  int freezes = 3;
  int store_outages = 3;
};

enum class Fault { kKill, kRollout, kFreeze, kStoreOutage };
constexpr std::array kFaultNames = {"kill", "rollout", "freeze", "store outage"};
constexpr absl::Duration kMinOutageDuration = absl::Seconds(6);

struct Incident {
  Fault fault;
  absl::Time start, end;
};

struct Cluster {
  ValkeyProcess valkey;
  std::array<ReplicaProcess, 3> replicas = {ReplicaProcess({"--store", valkey.url()}),
                                            ReplicaProcess({"--store", valkey.url()}),
                                            ReplicaProcess({"--store", valkey.url()})};
  NginxProcess proxy{{replicas[0].address(), replicas[1].address(), replicas[2].address()}};
  int unclean_exits = 0;

  // Ends the fault only once `traffic` shows its effect. Returns false if it has none.
  bool InjectFault(Fault fault, const Traffic& traffic, int responses_per_s) {
    ReplicaProcess& busiest = *std::ranges::max_element(
        replicas, {}, [](const ReplicaProcess& replica) { return replica.GetMetric("sessions"); });
    const std::atomic<int>& effect_count =
        fault == Fault::kStoreOutage ? traffic.non_durable_count : traffic.failover_count;
    const int expected_count = effect_count + (fault == Fault::kStoreOutage ? responses_per_s : 1);
    const auto wait_for_effect = [&] {
      return WaitUntil([&] { return effect_count >= expected_count; });
    };
    bool had_effect = false;
    if (fault == Fault::kKill) {
      busiest.Stop(SIGKILL);
      busiest.Start();
      had_effect = wait_for_effect();
    } else if (fault == Fault::kRollout) {
      for (ReplicaProcess& replica : replicas) {
        unclean_exits += replica.Stop(SIGTERM) == 0 ? 0 : 1;
        replica.Start();
      }
      had_effect = wait_for_effect();
    } else if (fault == Fault::kFreeze) {
      busiest.process().SendSignal(SIGSTOP);
      absl::SleepFor(kMinOutageDuration);
      had_effect = wait_for_effect();
      busiest.process().SendSignal(SIGCONT);
    } else {
      valkey.Stop(SIGKILL);
      absl::SleepFor(kMinOutageDuration);
      had_effect = wait_for_effect();
      valkey.Start();
    }
    return had_effect;
  }

  double SumGauges() const {
    double total = 0;
    for (const ReplicaProcess& replica : replicas) {
      for (const char* gauge : {"streams", "sessions", "watchers", "queue_depth", "occupancy",
                                "overloaded", "store_down", "undurable_sessions"}) {
        total += replica.GetMetric(gauge);
      }
    }
    return total;
  }
};

int64_t GetResidentMegabytes(int pid) {
  int64_t pages = 0;
  std::ifstream(absl::StrCat("/proc/", pid, "/statm")) >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE) / 1'000'000;
}

// Injects the faults, and samples memory use ten times, at even intervals over the run. Each fault
// waits until all sessions have recovered from the previous one.
absl::StatusOr<std::vector<Incident>> RunFaultSchedule(const ChaosOptions& options,
                                                       const Traffic& traffic, Cluster& cluster) {
  std::vector<Fault> faults(options.kills, Fault::kKill);
  faults.insert(faults.end(), options.rollouts, Fault::kRollout);
  faults.insert(faults.end(), options.freezes, Fault::kFreeze);
  faults.insert(faults.end(), options.store_outages, Fault::kStoreOutage);
  std::ranges::shuffle(faults, std::mt19937(4));
  std::multimap<double, std::optional<Fault>> schedule;
  for (int tenth = 1; tenth <= 10; ++tenth) schedule.emplace(tenth / 10.0, std::nullopt);
  for (size_t i = 0; i < faults.size(); ++i) {
    schedule.emplace((static_cast<double>(i) + 0.6) / static_cast<double>(faults.size()),
                     faults[i]);
  }

  std::vector<Incident> incidents;
  const absl::Time start = absl::Now();
  absl::PrintF("second  MB of the replicas  of Valkey  of the clients\n");
  for (const auto& [fraction, fault] : schedule) {
    absl::SleepFor(start + absl::Seconds(fraction * options.seconds) - absl::Now());
    if (fault) {
      if (!traffic.WaitForProgress()) return absl::DeadlineExceededError("a session has stalled");
      if (!incidents.empty()) incidents.back().end = absl::Now();
      incidents.push_back({*fault, absl::Now(), absl::InfiniteFuture()});
      if (!cluster.InjectFault(*fault, traffic, std::ceil(options.sessions * options.fps))) {
        return absl::DeadlineExceededError(
            absl::StrCat("a ", kFaultNames[std::to_underlying(*fault)], " had no effect"));
      }
      continue;
    }
    absl::PrintF("%6.0f ", absl::ToDoubleSeconds(absl::Now() - start));
    for (ReplicaProcess& replica : cluster.replicas) {
      absl::PrintF(" %5d", GetResidentMegabytes(replica.process().pid()));
    }
    absl::PrintF("  %10d  %14d\n", GetResidentMegabytes(cluster.valkey.process().pid()),
                 GetResidentMegabytes(getpid()));
    std::fflush(stdout);
  }
  return incidents;
}

void ReportDelays(const std::vector<Incident>& incidents,
                  const std::vector<SessionHistory>& histories) {
  for (const Fault fault : {Fault::kKill, Fault::kFreeze}) {
    std::vector<double> opened_s, caught_up_s;
    int max_replayed = 0;
    for (const Incident& incident : incidents) {
      for (const SessionHistory& history : histories) {
        const auto first =
            std::ranges::upper_bound(history.resumptions, incident.start, {}, &Resumption::opened);
        if (incident.fault != fault || first == history.resumptions.end() ||
            first->opened > incident.end) {
          continue;
        }
        opened_s.push_back(absl::ToDoubleSeconds(first->opened - incident.start));
        caught_up_s.push_back(absl::ToDoubleSeconds(first->caught_up - incident.start));
        max_replayed = std::max(max_replayed, first->frames_replayed);
      }
    }
    if (opened_s.empty()) continue;
    std::ranges::sort(opened_s);
    std::ranges::sort(caught_up_s);
    const size_t median_index = opened_s.size() / 2;
    absl::PrintF(
        "after a %s, %d sessions resumed in %.2f s (at most %.2f), replayed at most %d "
        "frame sets, and had a new response in %.2f s (at most %.2f)\n",
        kFaultNames[std::to_underlying(fault)], opened_s.size(), opened_s[median_index],
        opened_s.back(), max_replayed, caught_up_s[median_index], caught_up_s.back());
  }
}

// Returns true if all responses match the baseline.
bool CompareWithBaseline(const std::vector<SessionHistory>& histories, std::span<const Clip> clips,
                         const std::string& address) {
  int64_t sent = 0, missing_count = 0, mismatch_count = 0, failed = 0;
  for (size_t variant = 0; variant < clips.size(); ++variant) {
    const auto baseline =
        ValueOrThrow(client::Client({.addresses = {address}, .open_timeout = absl::Minutes(1)})
                         .Open(clips[variant].MakeOpenRequest()));
    std::vector<size_t> expected;
    for (size_t i = variant; i < histories.size(); i += clips.size()) {
      const SessionHistory& history = histories[i];
      if (!history.final_status.ok())
        absl::PrintF("session %d: %s\n", i, history.final_status.ToString());
      failed += history.final_status.ok() ? 0 : 1;
      sent += history.sent;
      missing_count += std::abs(history.sent - std::ssize(history.result_hashes));
      for (int number = 0; number < std::ssize(history.result_hashes); ++number) {
        if (number == std::ssize(expected)) {
          const v1::FrameResult result =
              ValueOrThrow(baseline->Track(clips[variant].MakeFrameSet(number)));
          failed += result.frame() == number && result.targets_size() == 2 ? 0 : 1;
          expected.push_back(HashResult(result));
        }
        mismatch_count += history.result_hashes[number] == expected[number] ? 0 : 1;
      }
    }
  }
  absl::PrintF("%d frame sets: %d responses missing or duplicated, %d differ from the baseline\n",
               sent, missing_count, mismatch_count);
  return failed + missing_count + mismatch_count == 0;
}

bool RunChaosTest(const ChaosOptions& options) {
  const std::array clips = {Clip(0), Clip(1)};
  Cluster cluster;
  Traffic traffic(options.sessions);
  std::vector<std::future<SessionHistory>> running;
  for (int i = 0; i < options.sessions; ++i) {
    running.push_back(std::async(std::launch::async, RunSession, cluster.proxy.address(),
                                 std::cref(clips[i % clips.size()]), options.fps, i,
                                 std::ref(traffic)));
    absl::SleepFor(absl::Seconds(1 / options.fps / options.sessions));
  }
  const auto incidents = RunFaultSchedule(options, traffic, cluster);
  traffic.stop = true;
  std::vector<SessionHistory> histories(options.sessions);
  std::ranges::transform(running, histories.begin(), &std::future<SessionHistory>::get);

  const bool is_idle = WaitUntil([&] {
    const auto listed = client::Client(cluster.proxy.address()).ListSessions();
    return cluster.SumGauges() == 0 && listed.ok() && listed->sessions().empty();
  });
  if (incidents.ok()) {
    ReportDelays(*incidents, histories);
  } else {
    absl::PrintF("%s\n", incidents.status().ToString());
  }
  absl::PrintF("%d failovers, and %d results that were not durable\n",
               traffic.failover_count.load(), traffic.non_durable_count.load());
  absl::PrintF("gauges and the store %s; %d drains did not exit with 0\n",
               is_idle ? "are back at zero" : "ARE NOT back at zero", cluster.unclean_exits);
  return CompareWithBaseline(histories, clips, cluster.proxy.address()) && incidents.ok() &&
         is_idle && cluster.unclean_exits == 0;
}

}  // namespace
}  // namespace epipole::chaos

int main(int argc, char** argv) try {
  epipole::chaos::ChaosOptions options;
  CLI::App app("Tracks through a cluster on loopback while its processes fail.");
  app.option_defaults()->always_capture_default();
  app.add_option("--seconds", options.seconds)->check(CLI::Range(1, 86400));
  app.add_option("--sessions", options.sessions)->check(CLI::Range(1, 64));
  app.add_option("--fps", options.fps, "Of each session")->check(CLI::Range(0.1, 1000.0));
  for (const auto& [name, count] : {std::pair{"--kills", &options.kills},
                                    {"--rollouts", &options.rollouts},
                                    {"--freezes", &options.freezes},
                                    {"--store-outages", &options.store_outages}}) {
    app.add_option(name, *count)->check(CLI::Range(0, 1000));
  }
  CLI11_PARSE(app, argc, argv);
  return epipole::chaos::RunChaosTest(options) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
