#include "common/ranks.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <vector>

namespace example {

using namespace snug;

namespace {

/// Under an mpirun that snug does not recognise, each process finds itself alone. It must not launch again.
constexpr const char* launched = "SNUG_LAUNCHED_BY_ITSELF";

[[noreturn]] void become_mpirun(int64_t ranks, char** argv) {
  std::string program = "mpirun", flag = "-np", count = std::to_string(ranks);
  std::vector<char*> command = {program.data(), flag.data(), count.data()};
  for (char** argument = argv; *argument != nullptr; ++argument) command.push_back(*argument);
  command.push_back(nullptr);
  setenv(launched, "1", 1);
  execvp(command[0], command.data());
  throw Error(
      fmt::format("--world {} needs a launcher, and mpirun did not start: {}", ranks, std::strerror(errno)));
}

}  // namespace

World join_ranks(int64_t wanted, char** argv) {
  if (wanted < 0) throw Error("--world cannot be negative");
  const bool has_launcher = World::has_launcher();
  if (!has_launcher && wanted > 1 && std::getenv(launched) == nullptr) become_mpirun(wanted, argv);
  // Among several ranks, --device only chooses between the CPU and each rank's own GPU.
  const bool keeps_device = !has_launcher || default_device().is_cpu();
  World world = World::join({.device = keeps_device ? std::optional(default_device()) : std::nullopt});
  if (wanted != 0 && wanted != world.size())
    throw Error(fmt::format("--world is {}, but the launcher started {} ranks", wanted, world.size()));
  set_default_device(world.device());
  return world;
}

}  // namespace example
