#include <snug/snug.h>

#include <cmath>

#include "support/fixtures.h"

namespace snug::test {
namespace {

constexpr std::array every_dtype = {f64, f32, f16, bf16, i64, i32, i8, u8, boolean, c64};

TEST(DTypes, PromoteToTheHigherKindOrToWhatHoldsBoth) {
  const std::vector<std::array<DType, 3>> rows = {{f16, bf16, f32}, {i8, u8, i32},   {i64, f16, f16},
                                                  {f32, f64, f64},  {u8, i64, i64},  {boolean, i8, i8},
                                                  {bf16, f32, f32}, {f32, c64, c64}, {i32, u8, i32}};
  for (const auto& [a, b, result] : rows) {
    EXPECT_EQ(promote(a, b), result);
    EXPECT_EQ(promote(b, a), result);
  }
  for (const DType dtype : every_dtype) {
    EXPECT_EQ(promote(dtype, dtype), dtype);
    EXPECT_EQ(parse_dtype(dtype_name(dtype)), dtype);
  }
  EXPECT_TRUE(throws<TypeError>([] { parse_dtype("f8"); }, {"f8"}));
  EXPECT_EQ(epsilon(f16), 0x1p-10);
  EXPECT_EQ(epsilon(bf16), 0x1p-7);
}

TEST(Shapes, BroadcastOrNameBothSides) {
  EXPECT_EQ(broadcast_shapes({5, 1, 3}, {4, 1}), (Shape{5, 4, 3}));
  EXPECT_EQ(broadcast_shapes({0, 1}, {}), (Shape{0, 1}));
  EXPECT_EQ(broadcast_shapes({0}, {1}), Shape{0});
  EXPECT_TRUE(throws<ShapeError>([] { broadcast_shapes({2, 3}, {2}, "add"); }, {"add", "(2, 3)", "(2,)"}));
  EXPECT_THROW(broadcast_shapes({0}, {2}), ShapeError);
}

TEST(Shapes, RefuseWhatCannotExist) {
  EXPECT_EQ(element_count({1 << 30, 1 << 30}), int64_t{1} << 60);
  EXPECT_THROW(element_count({2, -1}), ShapeError);
  EXPECT_THROW(element_count({0, -1}), ShapeError);
  EXPECT_THROW(element_count({4_GiB, 4_GiB}), ShapeError);
  EXPECT_THROW(element_count(Shape(max_rank + 1, 1)), ShapeError);
  EXPECT_EQ(normalize_axis(-3, 3, "op"), 0);
  EXPECT_THROW(normalize_axis(3, 3, "op"), ShapeError);
  EXPECT_THROW(normalize_axis(-4, 3, "op"), ShapeError);
  EXPECT_THROW(Axes({0, -2}).resolve(2, "op"), ShapeError);
}

TEST(Layouts, SpanTheirElementsAndTheGaps) {
  EXPECT_EQ(Layout::contiguous({}).span(), 1);
  EXPECT_EQ(Layout::contiguous({2, 3}).span(), 6);
  EXPECT_EQ((Layout{{2, 3}, {10, -2}, 7}).span(), 15);
  EXPECT_EQ((Layout{{5, 3}, {0, 1}}).span(), 3);
  EXPECT_THROW((Layout{{2, 2}, {int64_t{1} << 62, -(int64_t{1} << 62)}}).span(), ShapeError);
}

TEST(Meta, HasShapesOfAnySizeAndNoValues) {
  const int64_t live = memory_stats().live;
  const Tensor t = sum(ones({1 << 20, 1 << 20, 3}, f16, Device::meta()) * 2, -1);
  EXPECT_EQ(t.nbytes(), int64_t{1} << 41);
  EXPECT_EQ(to_string(t), "f16 (1048576, 1048576) on meta");
  EXPECT_EQ(memory_stats().live, live);
  EXPECT_TRUE(throws<Error>([&] { sum(t).item<float>(); }, {"meta"}));
  EXPECT_THROW(t.data(), Error);
  EXPECT_THROW(zeros({}).assign(sum(t)), Error);
}

SNUG_SUITE(Tensors, each_device);

TEST_P(Tensors, DescribeThemselves) {
  const Tensor t = from_vector<int32_t>({1, 2, 3, 4, 5, 6}, {2, 3});
  EXPECT_EQ(t.dtype(), i32);
  EXPECT_EQ(t.device(), device());
  EXPECT_EQ(t.strides(), (Strides{3, 1}));
  EXPECT_EQ(t.shape(-1), 3);
  EXPECT_EQ(t.nbytes(), 24);
  EXPECT_EQ(select(t, 0, 1).alignment(), 4);
  EXPECT_EQ(slice(t, 1, 2, 3).alignment(), 8);
  EXPECT_TRUE(same_view(t.to(i32).to(device()), t));
  EXPECT_THROW(t.shape(2), ShapeError);
  EXPECT_THROW(t.item<int>(), ShapeError);
  EXPECT_THROW(from_vector<float>({1, 2, 3}, {2, 2}), ShapeError);
  EXPECT_THROW(t.with_layout({{2, 3}, {3, 1}, 1}), ShapeError);
  EXPECT_THROW(t.with_layout({{2}, {-1}, 0}), ShapeError);
  EXPECT_THROW(t.with_layout({{3}, {unlimited}, 0}), ShapeError);
  EXPECT_TRUE(throws<Error>([] { Tensor() + 1; }, {"undefined", "tensor_test.cpp"}));
}

TEST_P(Tensors, GiveTheirValuesInAnyHostType) {
  const int64_t odd = (int64_t{1} << 62) + 1;
  EXPECT_EQ(from_vector<int64_t>({odd}, {}).item<int64_t>(), odd);
  EXPECT_EQ(from_vector(std::vector{true, false}).to_vector<bool>(), (std::vector{true, false}));
  EXPECT_EQ(tensor_of({1.5, 300}, f16).to_vector<uint16_t>(), (std::vector<uint16_t>{1, 300}));
  EXPECT_EQ(full({1, 1}, std::complex(1.0, 2.0)).item<std::complex<double>>(), std::complex(1.0, 2.0));
  EXPECT_EQ(transpose(tensor_of({1, 2, 3, 4}, {2, 2})).to_vector<int>(), (std::vector{1, 3, 2, 4}));
  EXPECT_TRUE(zeros({0, 2}).to_vector<float>().empty());
}

TEST_P(Tensors, Print) {
  const std::string place = " on " + device().str();
  EXPECT_EQ(fmt::format("{}", tensor_of({1, 20, -3, 4.5}, {2, 2})),
            "[[  1,  20],\n [ -3, 4.5]] f32 (2, 2)" + place);
  EXPECT_EQ(to_string(flip(arange(2000))), "[1999, 1998, 1997, ..., 2, 1, 0] i64 (2000,)" + place);
  EXPECT_EQ(to_string(full({}, true)), fmt::format("true {} (){}", boolean, place));
  EXPECT_EQ(to_string(zeros({2, 0})), "[] f32 (2, 0)" + place);
  EXPECT_EQ(to_string(broadcast_to(ones({}), {1_GiB * 1_GiB})).substr(0, 23), "[1, 1, 1, ..., 1, 1, 1]");
  EXPECT_EQ(to_string(Tensor()), "undefined");
}

SNUG_SUITE(TwoDevices, gpu_only);

TEST_P(TwoDevices, MeetOnlyInCopies) {
  const Tensor host = sample({3, 4}, f64);
  EXPECT_TRUE(throws<Error>([&] { ones({3, 4}) + host; }, {"cpu", "cuda:0"}));
  const Tensor t = zeros({2, 4, 3});
  flip(t, 1).assign(transpose(host));
  EXPECT_TRUE(close(select(t, 0, 1), flip(transpose(host), 0)));
  const Tensor back = zeros({3, 4}, f64, Device::cpu());
  transpose(back).assign(flip(select(t, 0, 0), 0));
  EXPECT_TRUE(close(back.to(f32), host));
}

SNUG_SUITE(Casts, every_mode);

TEST_P(Casts, TruncateSaturateAndRoundToEven) {
  const auto cast = [](const Tensor& t, DType dtype) {
    return call([&](const Tensor& x) { return x.to(dtype); }, t);
  };
  const Tensor floats = tensor_of({-1.9, 1.9, NAN, 1e30, -INFINITY, -0.0});
  EXPECT_TRUE(equal(cast(floats, i32), tensor_of({-1, 1, 0, INT32_MAX, INT32_MIN, 0}, i32)));
  EXPECT_TRUE(equal(cast(floats, i64), from_vector<int64_t>({-1, 1, 0, INT64_MAX, INT64_MIN, 0}, {6})));
  EXPECT_TRUE(has_values(cast(floats, boolean), {1, 1, 1, 1, 1, 0}));
  EXPECT_TRUE(has_values(cast(tensor_of({200, -1, 256}, i32), i8), {-56, -1, 0}));
  EXPECT_EQ(cast(tensor_of({2049, 2051, 65520, 0x1p-24}), f16).to_vector<double>(),
            (std::vector<double>{2048, 2052, INFINITY, 0x1p-24}));
  EXPECT_EQ(cast(tensor_of({257, 259}), bf16).to_vector<double>(), (std::vector<double>{256, 260}));
}

}  // namespace
}  // namespace snug::test
