#include "support/fixtures.h"

#include <fcntl.h>
#include <snug/memory.h>
#include <snug/pool.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>

#include "backend/backend.h"
#include "io/file.h"
#include "support/emulator.h"

namespace snug::test {
namespace {

bool needs_gpu(Mode mode) { return mode == Mode::gpu || mode == Mode::gpu_captured; }

/// Held by a large test, so that those of other processes wait instead of finding the GPU full.
io::Descriptor turn_on_gpu;

void wait_for_turn_on_gpu() {
  if (turn_on_gpu.is_open()) return;
  const auto path = std::filesystem::temp_directory_path() / fmt::format("snug-large-tests-{}", getuid());
  turn_on_gpu = io::Descriptor(open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
  if (flock(turn_on_gpu.number(), LOCK_EX) != 0)
    throw std::system_error(errno, std::generic_category(), path);
}

/// Within its scope, ops run on the CPU reference.
class ReferenceScope {
 public:
  ReferenceScope() { set_default_device(Device::cpu()); }
  ~ReferenceScope() { set_default_device(outer_); }
  ReferenceScope(const ReferenceScope&) = delete;
  ReferenceScope& operator=(const ReferenceScope&) = delete;

 private:
  Device outer_ = default_device();
  detail::TracerScope eager_{detail::Tracer::eager()};
};

testing::AssertionResult all_close(std::string_view role, const std::vector<Tensor>& got,
                                   const std::vector<Tensor>& expected, const Tolerance& tolerance) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto result = got.at(i).dtype() == expected[i].dtype() ? close(got[i], expected[i], tolerance)
                                                                 : equal(got[i], expected[i]);
    if (!result) return testing::AssertionFailure() << role << " " << i << ": " << result.message();
  }
  return testing::AssertionSuccess();
}

}  // namespace

void PrintTo(Mode mode, std::ostream* out) {
  constexpr std::array names = {"cpu", "cpu_captured", "emulated", "emulated_generic", "gpu", "gpu_captured"};
  *out << names.at(static_cast<size_t>(mode));
}

void InMode::SetUp() {
  if (needs_gpu(mode()) && gpu_count() == 0) GTEST_SKIP() << "it needs a GPU";
  set_default_device(device());
  if (mode() == Mode::emulated || mode() == Mode::emulated_generic)
    emulator_ = std::make_shared<EmulatedGpu>();
  if (mode() == Mode::emulated_generic) emulator_->use_generic_kernels();
}

void InMode::TearDown() {
  emulator_.reset();
  const Device used = default_device();
  set_default_device(Device::cpu());
  set_memory_budget(unlimited, used);  // It also gives cached memory back.
  turn_on_gpu = io::Descriptor();
  // A fault that is still on its way belongs to this test, not to the next.
  synchronize(used);
}

Device InMode::device() { return needs_gpu(mode()) ? Device::cuda() : Device::cpu(); }

bool InMode::captured() { return mode() == Mode::cpu_captured || mode() == Mode::gpu_captured; }

std::vector<Tensor> InMode::call_list(const ListStep& step, std::vector<Tensor> inputs) {
  if (captured()) return Pool(device()).capture_list(step, {inputs.begin(), inputs.end()}).replay(inputs);
  return step(inputs);
}

testing::AssertionResult InMode::list_matches_reference(const ListStep& step,
                                                        const std::vector<Tensor>& inputs,
                                                        const Tolerance& tolerance) {
  const std::vector<Tensor> ours = mirror(inputs, device());
  const std::vector<Tensor> got = call_list(step, ours);

  const ReferenceScope reference;
  const std::vector<Tensor> theirs = mirror(inputs, Device::cpu());
  std::vector<Tensor> arguments = theirs;
  if (auto outputs = all_close("output", got, step(arguments), tolerance); !outputs) return outputs;
  return all_close("input", ours, theirs, tolerance);
}

void InMode::do_not_emulate(std::string name) {
  if (emulator_) emulator_->leave_to_reference(std::move(name));
}

void on_reference(const std::function<void()>& work) {
  const ReferenceScope reference;
  work();
}

int64_t free_gpu_bytes() {
  if (!default_device().is_cuda()) return 0;
  wait_for_turn_on_gpu();
  release_cached_memory();
  const detail::Backend::Usage usage = detail::backend(default_device()).usage();
  return usage.total - usage.used;
}

}  // namespace snug::test
