#include "io/streaming.h"

#include <snug/views.h>

#include <algorithm>
#include <span>

namespace snug::io {
namespace {

constexpr int64_t piece_bytes = 8_MiB;

/// Visits views of at most `limit` elements that cover `t` in row-major order.
void for_each_piece(const Tensor& t, int64_t limit, const std::function<void(const Tensor&)>& visit) {
  if (t.size() == 0) return;
  if (t.size() <= limit) return visit(t);
  if (t.ndim() > 1 && t.is_contiguous()) return for_each_piece(flatten(t), limit, visit);
  const int64_t rows = limit / (t.size() / t.shape(0));
  for (int64_t row = 0; row < t.shape(0); row += std::max<int64_t>(rows, 1)) {
    for_each_piece(rows == 0 ? select(t, 0, row) : slice(t, 0, row, row + rows), limit, visit);
  }
}

/// Turns a file's bytes into the host's.
void normalize(std::span<uint8_t> bytes, const StoredArray& array) {
  const DType dtype = array.spec.dtype;
  if (dtype == boolean) {
    // Other writers take any byte but 0 as true, and kernels know only 1.
    for (uint8_t& byte : bytes) byte = byte != 0 ? 1 : 0;
  } else if (array.big_endian) {
    const int64_t word = itemsize(dtype == c64 ? f32 : dtype);
    for (auto at = bytes.begin(); at != bytes.end(); at += word) std::reverse(at, at + word);
  }
}

}  // namespace

int64_t stored_bytes(const Spec& spec, const InputFile& file, std::string_view what) {
  try {
    const int64_t bytes = checked_mul(element_count(spec.shape), itemsize(spec.dtype));
    Layout::contiguous(spec.shape);  // The strides of an empty tensor can overflow too.
    return bytes;
  } catch (const ShapeError& error) {
    file.fail(fmt::format("{} has an impossible shape: {}", what, error.what()));
  }
}

Streamer::Streamer(std::string_view action) {
  if (detail::Tracer::current().defers()) {
    throw CaptureError(fmt::format("{} at {}: a traced step cannot use files. Do that outside the step",
                                   action, SourceLine::last_call().str()));
  }
  untraced_.emplace(detail::Tracer::eager());
}

Tensor Streamer::staging(const Spec& spec, Device device) {
  std::swap(buffers_[0], buffers_[1]);
  Tensor& buffer = buffers_[0];
  const int64_t bytes = element_count(spec.shape) * itemsize(spec.dtype);
  if (!buffer.defined() || buffer.nbytes() < bytes) {
    buffer = {};
    // Pinning is slow, so a buffer is made at most twice.
    const Shape size = {bytes <= 64_KiB ? 64_KiB : piece_bytes};
    buffer = device.is_cuda() ? empty_pinned(size, u8, device) : empty(size, u8, Device::cpu());
  }
  return {buffer.storage(), spec.dtype, Layout::contiguous(spec.shape)};
}

Tensor Streamer::read(const InputFile& file, const StoredArray& array, DType dtype, Device device) {
  Tensor result = empty(array.spec.shape, dtype, device);
  if (device.is_meta()) return result;
  const bool in_place = device.is_cpu() && dtype == array.spec.dtype;
  int64_t offset = array.offset;
  for_each_piece(result, piece_bytes / itemsize(array.spec.dtype), [&](const Tensor& piece) {
    const Tensor host = in_place ? piece : staging({piece.shape(), array.spec.dtype}, device);
    const std::span bytes(static_cast<uint8_t*>(host.data()), host.nbytes());
    file.read(offset, host.nbytes(), bytes.data());
    offset += host.nbytes();
    normalize(bytes, array);
    if (!in_place) piece.assign(host);
  });
  return result;
}

void Streamer::write(AtomicFile& file, const Tensor& tensor) {
  for_each_piece(tensor, piece_bytes / itemsize(tensor.dtype()), [&](const Tensor& piece) {
    const bool in_place = piece.device().is_cpu() && piece.is_contiguous();
    const Tensor host = in_place ? piece : staging(piece.spec(), piece.device()).assign(piece);
    file.write(host.data(), host.nbytes());
  });
}

}  // namespace snug::io
