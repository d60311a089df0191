#pragma once

#include <snug/tensor.h>

// Each device has one Philox generator, whose state lives on that device. A captured step therefore draws new
// numbers in each replay, and the same ones as the same calls made eagerly. The random bits are the same on
// the CPU and on a GPU; `randn` then differs by rounding.

namespace snug {

/// Restarts every device's generator. Throws CaptureError inside a traced step.
void seed(uint64_t value, CallSite = {});

/// The generator's own i64 (2,) tensor: its seed, and the number of draws so far. Assign to it to restore a
/// run.
Tensor generator_state(Device device = default_device());

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, DType dtype = f32, Device device = default_device(), CallSite = {});
Tensor rand(const Shape& shape, Device device, CallSite = {});
/// Standard normal.
Tensor randn(const Shape& shape, DType dtype = f32, Device device = default_device(), CallSite = {});
Tensor randn(const Shape& shape, Device device, CallSite = {});
/// Uniform in [low, high). A floating dtype gets its nearest value in that range. Throws TypeError if it has
/// none, or if an end is out of the dtype's own range.
Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype = i64,
               Device device = default_device(), CallSite = {});
Tensor randint(int64_t low, int64_t high, const Shape& shape, Device device, CallSite = {});

namespace nn {

/// How the 128 bits of a Philox call become elements. The two give different numbers for a seed.
enum class RandomBits : uint8_t {
  /// A call for each element, as in the functions above.
  per_element,
  /// Neighbours share a call: four of f32, or eight of a 16-bit `rand`. `randint` takes 32 bits for a range
  /// of up to 2^16, so a value's probability may be off by one part in 2^16, and 64 bits for a wider one.
  packed,
};

}  // namespace nn

Tensor rand(const Shape& shape, nn::RandomBits mode, DType dtype = f32, Device device = default_device(),
            CallSite = {});
Tensor randn(const Shape& shape, nn::RandomBits mode, DType dtype = f32, Device device = default_device(),
             CallSite = {});
Tensor randint(int64_t low, int64_t high, const Shape& shape, nn::RandomBits mode, DType dtype = i64,
               Device device = default_device(), CallSite = {});

}  // namespace snug
