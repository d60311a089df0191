// How ranks that a launcher started find rank 0. Here they are threads, which meet over loopback.

#include "comm/rendezvous.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <future>
#include <thread>

#include "io/file.h"
#include "support/compare.h"

namespace snug::test {
namespace {

using namespace std::chrono_literals;
using comm::MeetingPlace;

sockaddr_in loopback(int port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }

/// Holds a port, so that no other program gets it. Rank 0 can still listen there.
class Rendezvous : public testing::Test {
 protected:
  void SetUp() override {
    const int on = 1;
    sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    ASSERT_EQ(setsockopt(holder_.number(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
    ASSERT_EQ(bind(holder_.number(), reinterpret_cast<sockaddr*>(&address), size), 0);
    ASSERT_EQ(getsockname(holder_.number(), reinterpret_cast<sockaddr*>(&address), &size), 0);
    place_.port = ntohs(address.sin_port);
  }

  std::future<std::string> start(int rank, int size, comm::Seconds timeout = 60s) const {
    return std::async(std::launch::async, comm::share_from_root, comm::Membership{rank, size}, place_,
                      rank == 0 ? id_ : std::string(id_.size(), '?'), timeout);
  }

  io::Descriptor call() const {
    const sockaddr_in address = loopback(place_.port);
    for (;; std::this_thread::sleep_for(1ms)) {
      io::Descriptor caller(socket(AF_INET, SOCK_STREAM, 0));
      if (connect(caller.number(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0)
        return caller;
    }
  }

  io::Descriptor holder_{socket(AF_INET, SOCK_STREAM, 0)};
  MeetingPlace place_{"127.0.0.1"};
  std::string id_ = std::string("an\0id", 5) + std::string(123, '\xff');
};

TEST_F(Rendezvous, GivesEveryRankTheRootsBytesEachTime) {
  for (int round = 0; round < 2; ++round, id_[0] = 'A') {
    std::vector<std::future<std::string>> ranks;
    for (const int rank : {3, 1}) ranks.push_back(start(rank, 4));
    std::this_thread::sleep_for(20ms);
    for (const int rank : {0, 2}) ranks.push_back(start(rank, 4));
    for (std::future<std::string>& rank : ranks) EXPECT_EQ(rank.get(), id_);
  }
}

TEST_F(Rendezvous, IsNotHeldUpByOtherCallers) {
  std::future<std::string> root = start(0, 2);
  const io::Descriptor silent = call(), talkative = call();
  const std::string text(100, 'x');
  ASSERT_EQ(send(talkative.number(), text.data(), text.size(), 0), 100);
  call();
  EXPECT_TRUE(throws<RankError>([&] { start(1, 3, 0.2s).get(); }, {"world of this size"}));
  EXPECT_EQ(start(1, 2).get(), id_);
  EXPECT_EQ(root.get(), id_);
}

TEST_F(Rendezvous, NamesWhoIsMissing) {
  const std::string port = std::to_string(place_.port);
  EXPECT_TRUE(throws<RankError>([&] { start(0, 3, 0.05s).get(); }, {"1 of the 3 ranks", port}));
  EXPECT_TRUE(throws<RankError>([&] { start(2, 3, 0.05s).get(); }, {"rank 2", "127.0.0.1", port}));
}

TEST_F(Rendezvous, NamesAPortThatIsTaken) {
  ASSERT_EQ(listen(holder_.number(), 1), 0);
  EXPECT_TRUE(throws<RankError>([&] { start(0, 2).get(); }, {"cannot listen", std::to_string(place_.port)}));
}

}  // namespace
}  // namespace snug::test
