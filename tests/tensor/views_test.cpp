#include <snug/snug.h>

#include <numeric>
#include <random>
#include <set>

#include "support/fixtures.h"

namespace snug::test {
namespace {

/// Each element is its own offset in the storage.
Tensor counting(const Shape& shape) {
  std::vector<double> values(element_count(shape));
  std::iota(values.begin(), values.end(), 0);
  return tensor_of(values, shape, i32);
}

testing::AssertionResult is_view(const Tensor& view, const Tensor& of, const Shape& shape,
                                 const std::vector<double>& values) {
  if (view.storage() != of.storage()) return testing::AssertionFailure() << "it is a copy";
  return equal(view, tensor_of(values, shape, i32));
}

TEST(Views, SliceAsPythonDoes) {
  const Tensor t = counting({6});
  EXPECT_TRUE(is_view(slice(t, 0, 1, -1, 2), t, {2}, {1, 3}));
  EXPECT_TRUE(is_view(slice(t, 0, -100, 100, 5), t, {2}, {0, 5}));
  EXPECT_TRUE(is_view(slice(t, 0, {}, {}, -2), t, {3}, {5, 3, 1}));
  EXPECT_TRUE(is_view(slice(t, 0, 100, 2, -1), t, {3}, {5, 4, 3}));
  EXPECT_TRUE(is_view(slice(t, 0, 2, -100, -1), t, {3}, {2, 1, 0}));
  EXPECT_TRUE(is_view(slice(t, 0, 4, 2), t, {0}, {}));
  EXPECT_TRUE(is_view(slice(t, 0, -100, {}, -1), t, {0}, {}));
  EXPECT_TRUE(is_view(slice(slice(t, 0, 1, {}, 2), 0, INT64_MIN, INT64_MAX, INT64_MAX), t, {1}, {1}));
  EXPECT_TRUE(is_view(slice(t, 0, {}, {}, INT64_MIN), t, {1}, {5}));
  EXPECT_THROW(slice(t, 0, 0, 1, 0), Error);
  EXPECT_THROW(slice(t, 1, 0, 1), ShapeError);
}

TEST(Views, RearrangeWithoutCopying) {
  const Tensor t = counting({2, 1, 3});
  EXPECT_TRUE(is_view(permute(t, {2, 0, 1}), t, {3, 2, 1}, {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(is_view(moveaxis(t, 0, -1), t, {1, 3, 2}, {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(is_view(transpose(t), t, {2, 3, 1}, {0, 1, 2, 3, 4, 5}));
  EXPECT_TRUE(is_view(flip(t, -1), t, {2, 1, 3}, {2, 1, 0, 5, 4, 3}));
  EXPECT_TRUE(is_view(flatten(flip(t)), t, {6}, {5, 4, 3, 2, 1, 0}));
  EXPECT_TRUE(is_view(select(t, -1, -2), t, {2, 1}, {1, 4}));
  EXPECT_TRUE(is_view(broadcast_to(select(t, -1, 0), {1, 2, 2}), t, {1, 2, 2}, {0, 0, 3, 3}));
  EXPECT_TRUE(is_view(split(t, {1, 0, 2}, 2).at(2), t, {2, 1, 2}, {1, 2, 4, 5}));
  EXPECT_TRUE(is_view(chunk(t, 2).at(1), t, {1, 1, 3}, {3, 4, 5}));
  EXPECT_EQ(squeeze(t).shape(), (Shape{2, 3}));
  EXPECT_EQ(expand_dims(t, -1).shape(), (Shape{2, 1, 3, 1}));
  EXPECT_EQ(unflatten(t, -1, {-1, 1}).shape(), (Shape{2, 1, 3, 1}));
  EXPECT_EQ(flatten(counting({})).shape(), Shape{1});
  EXPECT_EQ(reshape(counting({0, 3}), {-1, 6}).shape(), (Shape{0, 6}));
  EXPECT_EQ(empty_like(transpose(counting({2, 3})), f16).strides(), (Strides{1, 3}));
  EXPECT_TRUE(same_view(contiguous(t), t));
  EXPECT_FALSE(may_overlap(clone(t), t));
}

TEST(Views, RefuseWhatDoesNotFit) {
  const Tensor t = counting({2, 3});
  EXPECT_TRUE(throws<ShapeError>([&] { reshape(t, {4, 2}); }, {"reshape", "(2, 3)", "(4, 2)"}));
  EXPECT_THROW(reshape(t, {-1, -1}), ShapeError);
  EXPECT_THROW(reshape(t, {4, -1}), ShapeError);
  EXPECT_THROW(reshape(t, {-2, -3}), ShapeError);
  EXPECT_THROW(reshape(counting({0}), {0, -1}), ShapeError);
  EXPECT_THROW(permute(t, {0, 0}), ShapeError);
  EXPECT_THROW(permute(t, {1}), ShapeError);
  EXPECT_THROW(squeeze(t, 0), ShapeError);
  EXPECT_THROW(flatten(t, 1, 0), ShapeError);
  EXPECT_THROW(broadcast_to(t, {3}), ShapeError);
  EXPECT_THROW(broadcast_to(t, {2, 6}), ShapeError);
  EXPECT_THROW(split(t, {1, 1}, 1), ShapeError);
  EXPECT_THROW(split(t, {4, -1}, 1), ShapeError);
  EXPECT_THROW(chunk(t, 2, 1), ShapeError);
  EXPECT_THROW(chunk(t, 0), ShapeError);
  EXPECT_THROW(select(t, 1, 3), IndexError);
  EXPECT_THROW(select(t, 1, -4), IndexError);
}

TEST(Views, ReachPast32Bits) {
  const Tensor t = empty({1 << 20, 1 << 20}, Device::meta());
  EXPECT_EQ(select(flatten(flip(t)), 0, 1).layout().offset, (int64_t{1} << 40) - 2);
}

TEST(Views, AgreeWithTheirElementsUnderRandomStrides) {
  std::mt19937 bits(1);
  const auto below = [&](int64_t n) { return static_cast<int64_t>(bits() % n); };
  const Tensor t = counting({4, 6, 4});
  const auto random_view = [&] {
    Tensor view = transpose(t, below(3), below(3));
    for (int64_t axis = 0; axis < 3; ++axis) {
      if (below(2) == 0) view = slice(view, axis, below(4), {}, std::array{-2, -1, 1, 2}.at(below(4)));
    }
    return view;
  };
  for (int trial = 0; trial < 500; ++trial) {
    const Tensor a = random_view();
    const Tensor b = random_view();
    const std::vector<int> offsets = a.to_vector<int>();
    ASSERT_EQ(reshape(a, {a.shape(2), -1, a.shape(0)}).to_vector<int>(), offsets);
    ASSERT_EQ(flatten(a, 1).to_vector<int>(), offsets);
    std::set<int> either(offsets.begin(), offsets.end());
    for (const int offset : b.to_vector<int>()) either.insert(offset);
    ASSERT_TRUE(may_overlap(a, b) || std::ssize(either) == a.size() + b.size());
  }
  EXPECT_FALSE(may_overlap(select(t, 0, 0), select(t, 0, 1)));
}

SNUG_SUITE(Writes, every_mode);

TEST_P(Writes, GoThroughViews) {
  const Tensor t = counting({2, 3});
  const auto step = [](const Tensor& x, const Tensor& row) {
    flip(select(x, 0, 0)).assign(row);
    slice(x, 1, 1, {}) *= 10;
  };
  call(step, t, tensor_of({7.9, 8, 9}));
  EXPECT_TRUE(has_values(t, {9, 80, 70, 3, 40, 50}));
}

TEST_P(Writes, ReadAllOfAnOverlapFirst) {
  const Tensor square = counting({2, 2});
  call([](const Tensor& x) { x += transpose(x); }, square);
  EXPECT_TRUE(has_values(square, {0, 3, 3, 6}));

  const Tensor t = counting({3000});
  const auto after = [&](void (*write)(const Tensor&)) {
    Tensor copy = clone(t);
    call(write, copy);
    return copy;
  };
  EXPECT_TRUE(equal(after([](const Tensor& x) { x.assign(flip(x)); }), flip(t)));
  const Tensor shifted = after([](const Tensor& x) { slice(x, 0, 1, {}).assign(slice(x, 0, 0, -1)); });
  EXPECT_TRUE(equal(slice(shifted, 0, 1, {}), slice(t, 0, 0, -1)));
  EXPECT_TRUE(equal(after([](const Tensor& x) { x -= select(x, 0, 1); }), t - 1));
}

TEST_P(Writes, AValueComputedFromTheTransposeReplacesIt) {
  const Tensor t = counting({80000, 5, 5});
  call([](const Tensor& x) { x.assign(transpose(x) * 2 + 1); }, t);
  const std::vector<int> got = t.to_vector<int>();
  for (int i = 0; i < t.size(); ++i) ASSERT_EQ(got[i], (i / 25 * 25 + i % 5 * 5 + i / 5 % 5) * 2 + 1) << i;
}

TEST_P(Writes, DoNotChangeWhatWasComputedBefore) {
  const auto step = [](const Tensor& x) {
    const Tensor before = x + 1;
    x.assign(5);
    return before * x;
  };
  EXPECT_TRUE(has_values(call(step, counting({3})), {5, 10, 15}));
}

TEST_P(Writes, ThatCannotBeDoneSayWhy) {
  const Tensor t = counting({3});
  EXPECT_TRUE(throws<ShapeError>(
      [&] {
        call([](const Tensor& x) { broadcast_to(x, {2, 3}).assign(1); }, t);
      },
      {"broadcast view"}));
  EXPECT_THROW(call([](const Tensor& x) { broadcast_to(x, {2, 3}) += 1; }, t), ShapeError);
  EXPECT_THROW(call([](const Tensor& x) { x += zeros({2, 3}, i32); }, t), ShapeError);
  EXPECT_THROW(call([](const Tensor& x) { x.assign(zeros({2})); }, t), ShapeError);
  EXPECT_THROW(call([](const Tensor& x) { x += 0.5; }, t), TypeError);
  EXPECT_THROW(call([](const Tensor& x) { x /= 2; }, t), TypeError);
  EXPECT_TRUE(has_values(t, {0, 1, 2}));
}

}  // namespace
}  // namespace snug::test
