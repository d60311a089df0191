#pragma once

#include <cstdint>
#include <string>

namespace snug {

/// Where a tensor lives: on a GPU, on the CPU (which runs the Eigen reference), or nowhere (shapes only).
class Device {
 public:
  /// Throws CudaError, with the reason, if there is no such GPU.
  static Device cuda(int index = 0);
  static constexpr Device cpu() { return {Kind::cpu, 0}; }
  static constexpr Device meta() { return {Kind::meta, 0}; }
  /// The first GPU, else the CPU.
  static Device best();

  constexpr bool is_cuda() const { return kind_ == Kind::cuda; }
  constexpr bool is_cpu() const { return kind_ == Kind::cpu; }
  constexpr bool is_meta() const { return kind_ == Kind::meta; }
  constexpr int index() const { return index_; }

  /// "cuda:0", "cpu" or "meta".
  std::string str() const;
  /// For people: the card's name, or why the CPU reference stands in for one.
  std::string description() const;

  friend constexpr bool operator==(Device, Device) = default;

 private:
  enum class Kind : uint8_t { cpu, cuda, meta };
  constexpr Device(Kind kind, int index) : kind_(kind), index_(index) {}

  Kind kind_;
  int index_;
};

/// What kernels are specialised for. The defaults describe the least GPU that snug supports.
struct GpuInfo {
  std::string name;
  int sm = 75;  ///< The compute capability: 90 for an H100.
  int multiprocessors = 40;
  int64_t shared_memory_per_block = 65536;  ///< With opt-in.
  int64_t l2_bytes = 4 << 20;
};

/// The number of usable GPUs: 0 with no card, no driver, or in a build without the CUDA Toolkit.
int gpu_count();
/// Throws Error if `device` is not a GPU.
const GpuInfo& gpu_info(Device device);

/// Where new tensors go unless told otherwise. It is the CPU at first, and is shared by all threads.
Device default_device();
void set_default_device(Device device);

}  // namespace snug
