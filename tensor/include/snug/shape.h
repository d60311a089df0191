#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace snug {

using Shape = std::vector<int64_t>;
/// In elements. A stride may be zero or negative.
using Strides = std::vector<int64_t>;

inline constexpr int64_t max_rank = 32;

/// The number of elements. Throws ShapeError for a negative size, a rank past max_rank, or an overflow.
int64_t element_count(const Shape& shape);
/// "(2, 3)", "(5,)" or "()".
std::string format_shape(const Shape& shape);
/// The shape to which both broadcast. Throws ShapeError, naming `op`.
Shape broadcast_shapes(const Shape& a, const Shape& b, std::string_view op = "broadcast");
/// `axis` counted from the front; a negative one counts from the back. Throws ShapeError, naming `op`.
int64_t normalize_axis(int64_t axis, int64_t rank, std::string_view op);

/// The axes that an op works along: one, a list, or `{}` for all of them.
class Axes {
 public:
  Axes() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Axes(int64_t axis) : axes_(std::in_place, 1, axis) {}
  Axes(std::initializer_list<int64_t> axes) : axes_(axes) {}
  /// An empty vector is no axis at all.
  Axes(std::vector<int64_t> axes) : axes_(std::move(axes)) {}
  Axes(const std::vector<int>& axes) : axes_(std::in_place, axes.begin(), axes.end()) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_all() const { return !axes_; }
  /// Counted from the front, in the order given. Throws ShapeError if one is out of range or repeated.
  std::vector<int64_t> resolve(int64_t rank, std::string_view op) const;

 private:
  std::optional<std::vector<int64_t>> axes_;
};

/// Where a tensor's elements lie in its storage: element `i` is at `offset + sum(i[k] * strides[k])`.
struct Layout {
  Shape shape;
  Strides strides;
  int64_t offset = 0;

  /// Row-major, with no gaps.
  static Layout contiguous(Shape shape);

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  bool is_contiguous() const;
  /// Whether some order of the axes is contiguous.
  bool is_dense() const;
  /// Whether two elements may share an address, as in a broadcast.
  bool overlaps_itself() const;
  /// The lowest and the highest offset of an element. There must be one.
  int64_t lowest() const;
  int64_t highest() const;
  /// The elements from the lowest to the highest, gaps included.
  int64_t span() const;
  /// The axes from the widest stride to the narrowest.
  std::vector<int64_t> axes_by_stride() const;
  /// The same elements in the same order under another shape, if strides can express that.
  std::optional<Layout> reshaped(const Shape& new_shape) const;

  /// Ignores the strides of axes of size 1, which address nothing.
  friend bool operator==(const Layout& a, const Layout& b);
};

}  // namespace snug
