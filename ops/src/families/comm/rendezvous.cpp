// NCCL can meet at an address by itself, with NCCL_COMM_ID, but only if every host has an interface in that
// address's subnet. So its id travels over a plain connection, which any route will do for.

#include "comm/rendezvous.h"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <set>
#include <span>
#include <system_error>
#include <thread>

#include "io/file.h"

namespace snug::comm {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using io::Descriptor;

/// A request is the first of these and a rank's number, and an answer the second and the bytes. They differ,
/// as a socket that calls a free port of its own host may be connected to itself.
std::string request_prefix(int size) { return fmt::format("snug rank of {:07}: ", size); }
constexpr std::string_view answer_prefix = "snug root: ";
std::string request_of(int rank, int size) { return fmt::format("{}{:07}", request_prefix(size), rank); }

std::string last_error() { return std::generic_category().message(errno); }

/// False if the deadline came first.
bool wait_for_any(std::span<pollfd> sockets, Clock::time_point deadline) {
  while (Clock::now() < deadline) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    const int ready =
        poll(sockets.data(), sockets.size(), static_cast<int>(std::clamp(left, 0ms, 1000ms).count()));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) throw RankError("World::join: poll failed: " + last_error());
  }
  return false;
}

bool wait_for(const Descriptor& socket, short event, Clock::time_point deadline) {
  pollfd one{socket.number(), event, 0};
  return wait_for_any({&one, 1}, deadline);
}

/// The messages are far smaller than a new socket's buffer.
bool send_all(const Descriptor& socket, std::string_view text) {
  return send(socket.number(), text.data(), text.size(), MSG_NOSIGNAL) == std::ssize(text);
}

/// Adds what has arrived to `text`, up to `length` in all. False if no more will come.
bool receive_more(const Descriptor& socket, std::string& text, size_t length) {
  std::string more(length - text.size(), '\0');
  const ssize_t count = recv(socket.number(), more.data(), more.size(), 0);
  if (count > 0) text.append(more, 0, count);
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

/// Null, with the `problem` set, if the name is not known. A null `host` stands for every interface.
AddressList resolve(const char* host, int port, std::string& problem) {
  const addrinfo hints{.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status = getaddrinfo(host, std::to_string(port).c_str(), &hints, &found);
  if (status != 0) problem = gai_strerror(status);
  return {status == 0 ? found : nullptr, freeaddrinfo};
}

Descriptor new_socket(const addrinfo& address) {
  Descriptor made(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  // So that the port is free again at once, and that IPv4 can have a listener of its own.
  const int on = 1;
  const bool is_set = made.is_open() &&
                      setsockopt(made.number(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                      (address.ai_family != AF_INET6 ||
                       setsockopt(made.number(), IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) == 0);
  return is_set ? std::move(made) : Descriptor();
}

std::vector<Descriptor> listen_at(const MeetingPlace& place) {
  // Any other name may mean something else on this host than on the rest, or be that of a gateway.
  const bool is_loopback = place.host == "localhost" || place.host == "::1" || place.host.starts_with("127.");
  std::string problem;
  const AddressList addresses = resolve(is_loopback ? place.host.c_str() : nullptr, place.port, problem);
  std::vector<Descriptor> listeners;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    Descriptor listener = new_socket(*address);
    if (listener.is_open() && bind(listener.number(), address->ai_addr, address->ai_addrlen) == 0 &&
        listen(listener.number(), SOMAXCONN) == 0) {
      listeners.push_back(std::move(listener));
    } else {
      problem = last_error();
    }
  }
  if (listeners.empty())
    throw RankError(fmt::format("World::join: rank 0 cannot listen at port {}: {}", place.port, problem));
  return listeners;
}

/// 0 unless it is the request of another rank of this world.
int rank_asking(const std::string& request, int size) {
  const int rank = std::atoi(request.c_str() + request_prefix(size).size());
  return rank > 0 && rank < size && request == request_of(rank, size) ? rank : 0;
}

/// Returns how many of the others were answered. A caller that says nothing holds up no other.
int serve(int size, const MeetingPlace& place, const std::string& answer, Clock::time_point deadline) {
  struct Caller {
    Descriptor socket;
    std::string request;
  };
  const std::vector<Descriptor> listeners = listen_at(place);
  const size_t length = request_of(0, size).size();
  std::vector<Caller> callers;
  std::set<int> answered;
  while (std::ssize(answered) < size - 1) {
    std::vector<pollfd> sockets;
    sockets.reserve(listeners.size() + callers.size());
    for (const Descriptor& listener : listeners) sockets.push_back({listener.number(), POLLIN, 0});
    for (const Caller& caller : callers) sockets.push_back({caller.socket.number(), POLLIN, 0});
    if (!wait_for_any(sockets, deadline)) break;

    for (const Descriptor& listener : listeners) {
      Descriptor accepted(accept4(listener.number(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (accepted.is_open()) callers.push_back({std::move(accepted)});
    }
    for (Caller& caller : callers) {
      if (receive_more(caller.socket, caller.request, length) && caller.request.size() < length) continue;
      const int rank = caller.request.size() == length ? rank_asking(caller.request, size) : 0;
      if (rank != 0 && send_all(caller.socket, answer)) answered.insert(rank);
      caller.socket = Descriptor();
    }
    std::erase_if(callers, [](const Caller& caller) { return !caller.socket.is_open(); });
  }
  return static_cast<int>(answered.size());
}

/// The answer of `length` bytes, or nothing, with the `problem` set.
std::optional<std::string> ask(const addrinfo& address, const std::string& request, size_t length,
                               Clock::time_point deadline, std::string& problem) {
  const Descriptor socket = new_socket(address);
  if (!socket.is_open() ||
      (connect(socket.number(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS)) {
    problem = last_error();
    return {};
  }
  // A host's other addresses must get their turn.
  if (!wait_for(socket, POLLOUT, std::min(deadline, Clock::now() + 10s))) return {};
  if (!send_all(socket, request)) {
    problem = last_error();
    return {};
  }
  problem = "what listens there is not rank 0 of a world of this size";
  for (std::string answer; wait_for(socket, POLLIN, deadline) && receive_more(socket, answer, length);) {
    if (!answer.starts_with(answer_prefix) && !answer_prefix.starts_with(answer)) break;
    if (answer.size() == length) return answer;
  }
  return {};
}

}  // namespace

std::string share_from_root(const Membership& member, const MeetingPlace& place, std::string bytes,
                            Seconds timeout) {
  const Clock::time_point deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(timeout);
  if (member.rank == 0) {
    const int others = serve(member.size, place, std::string(answer_prefix) + bytes, deadline);
    if (others == member.size - 1) return bytes;
    throw RankError(
        fmt::format("World::join: rank 0 waited {:g} s at port {}, and only {} of the {} ranks came",
                    timeout.count(), place.port, others + 1, member.size));
  }

  const std::string request = request_of(member.rank, member.size);
  std::string problem = "nothing answered";
  // Even the name may be unknown until rank 0 has started.
  for (auto pause = 5ms; Clock::now() < deadline; pause = std::min(2 * pause, 200ms)) {
    const AddressList addresses = resolve(place.host.c_str(), place.port, problem);
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      if (const auto answer = ask(*address, request, answer_prefix.size() + bytes.size(), deadline, problem))
        return answer->substr(answer_prefix.size());
    }
    std::this_thread::sleep_for(pause);
  }
  throw RankError(fmt::format("World::join: rank {} tried for {:g} s to reach rank 0 at {}, port {}: {}",
                              member.rank, timeout.count(), place.host, place.port, problem));
}

}  // namespace snug::comm
