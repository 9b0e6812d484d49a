#include "clients/cpp/loopback.h"

#include <gtest/gtest.h>

namespace epipole::client {
namespace {

// tests/clients/python/test_proxies.py checks both clients' connections.
TEST(Loopback, RecognisesEveryFormOfTarget) {
  for (const char* address :
       {"127.0.0.1:1", "127.9.8.7", "localhost:1", "LocalHost.:1", "a.localhost:1", "[::1]:1",
        "::1", "[0:0:0:0:0:0:0:1]", "[::ffff:127.0.0.1]:1", "0.0.0.0:1", "[::]:1",
        "dns:///localhost:1", "dns:localhost:1", "ipv4:127.0.0.1:1,127.0.0.2:1", "ipv6:[::1]:1"}) {
    EXPECT_TRUE(IsLoopbackAddress(address)) << address;
  }
  for (const char* address :
       {"", "192.0.2.1:1", "128.0.0.1:1", "[2001:db8::1]:1", "localhost.example:1", "mylocalhost:1",
        "127.0.0.1.example:1", "dns://127.0.0.1/tracker.example:1", "dns:50051",
        "ipv4:127.0.0.1:1,192.0.2.1:1"}) {
    EXPECT_FALSE(IsLoopbackAddress(address)) << address;
  }
}

}  // namespace
}  // namespace epipole::client
