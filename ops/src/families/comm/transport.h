#pragma once

#include <snug/stream.h>
#include <snug/world.h>

#include <chrono>

namespace snug::comm {

using Seconds = std::chrono::duration<double>;

/// One exchange among all ranks.
struct Collective {
  enum class Kind : uint8_t { all_reduce, all_gather, reduce_scatter, broadcast };

  Kind kind;
  /// Never `mean`.
  ReduceOp op = ReduceOp::sum;
  int root = 0;
  /// For the gather of a sharded tensor: which of its step's gathers it is, from 1. Otherwise 0.
  int64_t number = 0;
};

/// A collective's contiguous operands. `count` is the number of elements in the smaller of the two.
struct Message {
  const void* input;
  void* output;
  DType dtype;
  int64_t count;
};

/// Where a process stands among the others.
struct Membership {
  int rank = 0;
  int size = 1;
  /// Among the ranks of its machine.
  int local_rank = 0;
};

/// A library that moves tensors between ranks. Once it has lost a rank, every call throws RankError.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Queues the collective, or on the CPU carries it out.
  virtual void run(const Collective& collective, const Message& message, NativeStream stream) = 0;
  /// Throws if a rank was lost.
  virtual void check() const = 0;

  /// The stream on which collectives run beside other work.
  virtual NativeStream side_stream() const { return nullptr; }
  /// Gives the work now queued on `stream`, which has collectives in it, the world's timeout to finish.
  virtual void watch(NativeStream /*stream*/) {}
};

/// The collectives' reference, among all the processes of the MPI job. It reduces in double, or in i64, and
/// rounds once. Throws Error if snug was built without MPI, or the machine has none.
std::pair<Membership, std::unique_ptr<Transport>> mpi_transport(Seconds timeout);

/// This and `new_nccl_id` throw Error if snug was built without NCCL, or the machine has none.
std::unique_ptr<Transport> nccl_transport(const Membership& member, Device gpu, const std::string& id,
                                          Seconds timeout);
/// The bytes by which ranks find each other. Only the root's mean anything, and it must send them to the
/// rest.
std::string new_nccl_id(bool is_root);

/// What a rank is told when the others do not answer.
inline RankError lost_rank(const Membership& member, std::string_view cause) {
  return RankError(
      fmt::format("rank {} of {} lost contact with another rank: {}. This world cannot be used again; start "
                  "the job anew from its last checkpoint",
                  member.rank, member.size, cause));
}

inline RankError lost_rank(const Membership& member, Seconds timeout) {
  return lost_rank(member,
                   fmt::format("no answer came within {:g} s (WorldOptions::timeout_seconds), so that "
                               "rank has died, hangs, or calls other collectives",
                               timeout.count()));
}

}  // namespace snug::comm
