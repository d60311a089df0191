#pragma once

namespace bench {

/// With --compile the workloads only fill the kernel cache: nothing is tuned, checked or timed.
inline bool only_compiles = false;

/// While the latest of these is one that holds, compare.py keeps its other processes suspended. See turns.py.
class Turn {
 public:
  explicit Turn(bool holds = true);
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  bool was_held_;
};

}  // namespace bench
