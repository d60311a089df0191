#include "core/transfer.h"

#include "backend/backend.h"
#include "backend/gpu.h"
#include "core/storage.h"

namespace snug::detail {

void transfer(const Tensor& to, const Tensor& from) {
  if (!to.is_contiguous() || !from.is_contiguous() || to.nbytes() != from.nbytes()) {
    throw ShapeError(
        fmt::format("transfer: {} and {} are not contiguous and of one size", to.spec(), from.spec()));
  }
  const Stream stream = Stream::current(from.device().is_cuda() ? from.device() : to.device());
  // Two GPUs have two default streams, which nothing else orders.
  const bool between_gpus = to.device().is_cuda() && to.device() != stream.device();
  if (between_gpus) synchronize(to.device());

  if (to.size() > 0) {
    StreamUse use(stream);
    declare(use, *from.storage(), false);
    declare(use, *to.storage(), true);
    void* const target = address_in(to.storage()->data(), to);
    const void* const source = address_in(from.storage()->data(), from);
    if (between_gpus) {
      copy_to_peer(target, to.device(), source, to.nbytes(), stream);
    } else {
      backend(stream.device()).copy(target, source, to.nbytes(), stream.native());
    }
    use.commit();
  }
  if (between_gpus || to.device().is_cpu()) stream.synchronize();
}

}  // namespace snug::detail
