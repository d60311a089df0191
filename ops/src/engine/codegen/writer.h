#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>

#include "codegen/plane.h"
#include "codegen/subkernel.h"

namespace snug::codegen {

/// The points that a thread has in hand: those from row `r` and column `c` on. `l` counts the lanes.
struct Lanes {
  Direction direction;
  int count;
};

/// The statements and the parameters of a subkernel, as they are written.
class SourceWriter {
 public:
  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    append(fmt::format(format, std::forward<Arguments>(arguments)...));
  }
  /// Opens an unrolled loop, which `close` ends.
  void unroll(std::string_view counter, int64_t count);
  void close() { append("}"); }

  /// An expression for a new parameter.
  std::string slot(Slot slot);

  Subkernel finish(const jit::Grid& grid);

 private:
  void append(std::string_view text);

  Subkernel subkernel_;
  size_t depth_ = 1;
};

/// Writes the body of a subkernel. In it, input `i` is at `in<i>` and its values are in `x<i>`; output `i` is
/// at `out<i>` and its values are in `y<i>`; and instruction `i` is `v<i>`.
class Writer : public SourceWriter {
 public:
  using Names = std::function<std::string(int)>;

  /// Declares `Index`, `rows`, `columns` and the operands. The sizes are parameters, so that a kernel serves
  /// any size of the outermost axis. Without `declares_outputs`, the code around the body does that.
  explicit Writer(const Plane& plane, bool declares_outputs = true);

  /// Whether the input's values come from memory, by `load`.
  bool is_loaded(int input) const;
  /// Fills `vector`, a Vec of the input's type.
  void load(int input, std::string_view vector, Lanes lanes);
  void store(int output, Lanes lanes);

  /// The value of an instruction other than a reduction, in lane `l`. `loaded` names the lane of a loaded
  /// input. A gather reports a bad index only if `active`, which the body must define, is true.
  std::string value(int id, Lanes lanes, const Names& loaded, const Names& values) const;

  /// Computes and stores every output of an elementwise loop.
  void compute_and_store(Lanes lanes, const Names& loaded);

 private:
  std::string lane_offset(const loop::Access& access, Lanes lanes) const;

  const Plane& plane_;
  const loop::Loop& loop_;
};

}  // namespace snug::codegen
