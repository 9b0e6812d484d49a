#include "server/monitoring/http_server.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <fstream>
#include <future>

#include "tests/support/cluster.h"
#include "tests/support/expect.h"

namespace epipole::server {
namespace {

std::unique_ptr<HttpServer> StartOnIpv6Wildcard() {
  return ValueOrThrow(HttpServer::Start({{"[::]", 0}, "--admin"},
                                        [](const HttpRequest&) { return HttpResponse(); }));
}

int GetHttpStatusAt(const std::string& host, const HttpServer& server) {
  const int port = ValueOrThrow(Address::Parse(server.address())).port;
  return GetHttpStatus(absl::StrCat(host, ":", port), "/healthz");
}

// Makes socket(AF_INET6) fail as on a kernel without IPv6, in this thread and those that it starts.
bool DisableIpv6InThread() {
  std::array<sock_filter, 6> instructions = {
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 3),
       BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_INET6, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EAFNOSUPPORT),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{instructions.size(), instructions.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST(HttpServer, Ipv6WildcardAcceptsBothFamilies) {
  const auto server = StartOnIpv6Wildcard();
  EXPECT_EQ(GetHttpStatusAt("127.0.0.1", *server), 200);
  if (std::ifstream("/proc/net/if_inet6").peek() == EOF) GTEST_SKIP() << "no IPv6 loopback";
  EXPECT_EQ(GetHttpStatusAt("[::1]", *server), 200);
}

TEST(HttpServer, Ipv6WildcardAcceptsIpv4OnKernelWithoutIpv6) {
  const auto server = std::async(std::launch::async, [] {
                        return DisableIpv6InThread() ? StartOnIpv6Wildcard() : nullptr;
                      }).get();
  if (!server) GTEST_SKIP() << "no seccomp";
  EXPECT_EQ(GetHttpStatusAt("127.0.0.1", *server), 200);
}

}  // namespace
}  // namespace epipole::server
