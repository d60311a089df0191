#pragma once

#include "comm/mpi_plugin.h"
#include "comm/transport.h"

namespace snug::comm {

/// The collectives' reference. It reduces in double, or in i64, and rounds once.
class MpiTransport final : public Transport {
 public:
  /// Throws Error if snug was built without MPI, or the machine has none.
  explicit MpiTransport(Seconds timeout);

  Membership membership() const { return {mpi_->rank(), mpi_->size(), mpi_->local_rank()}; }

  void run(const Collective& collective, const Message& message, NativeStream stream) override;
  void check() const override;

 private:
  /// The elements from `first` to `first + count` of each rank's part.
  void run_piece(const Collective& collective, const Message& message, int64_t first, int64_t count);
  /// `to` is null on a rank that does not keep the result.
  void reduce(const std::byte* from, std::byte* to, DType dtype, int64_t count, ReduceOp op);

  Seconds timeout_;
  std::unique_ptr<MpiCommunicator> mpi_;
  std::optional<RankError> failure_;
};

}  // namespace snug::comm
