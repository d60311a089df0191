#pragma once

#include <snug/stream.h>

#include <mutex>
#include <vector>

#include "backend/backend.h"

namespace snug::detail {

/// The queued work that touches one piece of memory: its last write, and each stream's last read since.
class Hazards {
 public:
  /// `pinned` is host memory that a GPU copies from or to while the host goes on.
  explicit Hazards(bool pinned = false) : pinned_(pinned) {}

  /// Makes `stream` wait for the work that a read, or a write, must come after. A CPU stream blocks the host.
  void wait(const Stream& stream, bool to_write);
  /// Blocks the host until all work on this memory of `device` is done.
  void drain(Device device);

 private:
  friend class StreamUse;
  struct Mark {
    Stream stream;
    Event event;
    bool is_write;
  };

  bool pinned_;
  std::mutex mutex_;
  std::vector<Mark> marks_;
};

/// Orders one piece of work against other streams: declare what it reads and writes, queue it, then `commit`.
/// While a process has only default streams, which order everything, this does nothing for device memory.
class StreamUse {
 public:
  explicit StreamUse(Stream stream) : stream_(std::move(stream)) {}

  void read(Hazards& memory) { add(memory, false); }
  void write(Hazards& memory) { add(memory, true); }
  void commit();

  /// To be called before there is a second stream.
  static void track_all_buffers();

 private:
  void add(Hazards& memory, bool is_write);

  Stream stream_;
  std::vector<std::pair<Hazards*, bool>> touched_;
};

}  // namespace snug::detail
