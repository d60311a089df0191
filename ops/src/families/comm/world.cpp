// Finds out which launcher started the process, and joins the others.

#include <snug/world.h>

#include <charconv>
#include <cstdlib>

#include "comm/group.h"
#include "comm/rendezvous.h"
#include "core/held.h"
#include "core/tracer.h"

namespace snug {
namespace {

using comm::Group;
using comm::Membership;
using detail::held;

constexpr int most_ranks = 1 << 20;
/// More would overflow the clock's count of nanoseconds.
constexpr double longest_timeout = 1e9;

bool is_set(const char* name) { return std::getenv(name) != nullptr; }

bool has_variables() { return is_set("RANK") || is_set("WORLD_SIZE"); }
bool has_mpirun() { return is_set("OMPI_COMM_WORLD_SIZE") || is_set("PMI_SIZE") || is_set("PMIX_RANK"); }

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  if (value != nullptr && *value != '\0') return value;
  throw Error(
      fmt::format("World::join: {} is not set. A launcher must set RANK, WORLD_SIZE, LOCAL_RANK, "
                  "MASTER_ADDR and MASTER_PORT, or else be mpirun",
                  name));
}

int integer_variable(const char* name, int least, int most) {
  const std::string text = variable(name);
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= least && value <= most)
    return value;
  throw Error(
      fmt::format("World::join: {} is '{}', and must be an integer from {} to {}", name, text, least, most));
}

Membership membership_from_variables() {
  const int size = integer_variable("WORLD_SIZE", 1, most_ranks);
  const int rank = integer_variable("RANK", 0, size - 1);
  return {rank, size, size == 1 ? 0 : integer_variable("LOCAL_RANK", 0, size - 1)};
}

std::string shared_nccl_id(const Membership& member, comm::Seconds timeout) {
  // With this set, NCCL makes the same id on every rank, from the address alone.
  if (is_set("NCCL_COMM_ID")) return comm::new_nccl_id(true);
  // The launcher's own store may hold MASTER_PORT itself.
  const comm::MeetingPlace place{variable("MASTER_ADDR"), integer_variable("MASTER_PORT", 1, 65534) + 1};
  return comm::share_from_root(member, place, comm::new_nccl_id(member.rank == 0), timeout);
}

Device device_for(const Membership& member, const WorldOptions& options) {
  if (options.device) return *options.device;
  // A launcher may have hidden all GPUs but one from each process.
  return gpu_count() == 0 ? Device::cpu() : Device::cuda(member.local_rank % gpu_count());
}

std::shared_ptr<Group> join_under_mpirun(const WorldOptions& options, comm::Seconds timeout) {
  auto [member, mpi] = comm::mpi_transport(timeout);
  const Device device = device_for(member, options);
  if (member.size == 1) return std::make_shared<Group>(member, device, nullptr);

  auto host = std::make_shared<Group>(member, Device::cpu(), std::move(mpi));
  std::string offer;
  try {
    if (device.is_cuda()) offer = comm::new_nccl_id(member.rank == 0);
  } catch (...) {
    host->fail(std::current_exception());
  }
  const std::vector<std::string> offers = host->exchange(offer);
  for (size_t rank = 1; rank < offers.size(); ++rank) {
    if (offers[rank].empty() == offers[0].empty()) continue;
    throw RankError(fmt::format("World::join: of ranks 0 and {}, one is on a GPU and one on the CPU", rank));
  }
  if (!device.is_cuda()) return host;
  return std::make_shared<Group>(member, device, comm::nccl_transport(member, device, offers[0], timeout));
}

}  // namespace

World World::join(const WorldOptions& options) {
  if (!(options.timeout_seconds > 0))
    throw Error(
        fmt::format("World::join: the timeout is {} s, and must be positive", options.timeout_seconds));
  if (options.device && options.device->is_meta())
    throw Error("World::join: ranks need a device with memory; World::meta is for plans");
  const comm::Seconds timeout(std::min(options.timeout_seconds, longest_timeout));

  const Membership member = has_variables() ? membership_from_variables() : Membership{};
  const Device device = device_for(member, options);
  // A scheduler that speaks MPI may have started the launcher that set the variables.
  if (has_mpirun() && !(has_variables() && device.is_cuda()))
    return World(join_under_mpirun(options, timeout));
  if (member.size == 1) return alone(device);
  if (!device.is_cuda()) {
    throw Error(
        fmt::format("World::join: WORLD_SIZE is {}, but ranks on the CPU talk through MPI; start them "
                    "with mpirun",
                    member.size));
  }
  const std::string id = shared_nccl_id(member, timeout);
  return World(std::make_shared<Group>(member, device, comm::nccl_transport(member, device, id, timeout)));
}

bool World::has_launcher() { return has_variables() || has_mpirun(); }

World World::alone(Device device) { return World(std::make_shared<Group>(Membership{}, device, nullptr)); }

World World::meta(int64_t size, int64_t rank) {
  if (size < 1 || size > most_ranks)
    throw Error(fmt::format("a world has from 1 to {} ranks, not {}", most_ranks, size));
  if (rank < 0 || rank >= size) throw Error(fmt::format("there is no rank {} in a world of {}", rank, size));
  return World(std::make_shared<Group>(Membership{static_cast<int>(rank), static_cast<int>(size)},
                                       Device::meta(), nullptr));
}

int World::rank() const { return held(group_, "World").rank(); }
int World::size() const { return held(group_, "World").size(); }
Device World::device() const { return held(group_, "World").device(); }

void World::together(const std::function<void()>& work) const {
  if (detail::Tracer::current().defers())
    throw CaptureError("ranks cannot wait for each other on the host inside a traced step; use a collective");
  Group& group = held(group_, "World");
  try {
    work();
  } catch (...) {
    group.fail(std::current_exception());
  }
  group.exchange({});
}

void World::barrier() const {
  together([] {});
}

}  // namespace snug
