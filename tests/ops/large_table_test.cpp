// Every case past 2^31 and past 2^32 elements, as many short rows and as one long axis.

#include <snug/snug.h>

#include <chrono>

#include "ops/growth.h"
#include "support/fixtures.h"
#include "support/thorough.h"

namespace snug::test {
namespace {

struct Column {
  const char* title;
  Growth Case::*growth;
  int power;
  /// So that each form and each size runs in both ways.
  bool captured;

  GrownCase of(const Case& row) const { return {row, row.*growth, int64_t{1} << power}; }
  std::vector<bool> ways() const { return is_thorough() ? std::vector{false, true} : std::vector{captured}; }
};

constexpr std::array columns = {
    Column{"rows 2^31", &Case::rows, 31, true}, Column{"rows 2^32", &Case::rows, 32, false},
    Column{"axis 2^31", &Case::line, 31, false}, Column{"axis 2^32", &Case::line, 32, true}};

#define RUN_CASES(Suite, wanted) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(cases_where(wanted)), testing::PrintToStringParamName())

class Growths : public testing::TestWithParam<const Case*> {};

TEST_P(Growths, HoldAtASmallSizeOnTheReference) {
  const Case& row = *GetParam();
  for (const Growth* growth : {&row.rows, &row.line}) {
    ASSERT_FALSE(growth->shapes.empty()) << "the case needs its large forms";
    EXPECT_TRUE(GrownCase(row, *growth, 0).check(Device::cpu(), growth == &row.line));
  }
}

RUN_CASES(Growths, nullptr);

TEST(GrowthCheck, CatchesAnIndexThatWraps) {
  Case row = cases()[0];
  row.op = [](const Tensors& x) { return take(x[0], arange(x[0].shape(0), x[0].device()) % 4096); };
  for (const Growth::Kind kind : {Growth::Kind::repeating, Growth::Kind::scattered}) {
    const Growth growth{kind, {{Growth::n}}};
    EXPECT_TRUE(GrownCase(row, growth, 2048).check(Device::cpu(), false));
    EXPECT_FALSE(GrownCase(row, growth, 4096).check(Device::cpu(), false));
  }
}

/// It takes no room on the GPU, so `./dev test large` first runs it in one process for each core.
class LargeTableKernels : public testing::TestWithParam<const Case*> {};

TEST_P(LargeTableKernels, Compile) {
  if (gpu_count() == 0) GTEST_SKIP() << "it needs a GPU";
  for (const Column& column : columns) {
    for (const bool captured : column.ways())
      EXPECT_NO_THROW(column.of(*GetParam()).compile(Device::cuda(), captured));
  }
}

// A plan of cuFFT would take memory.
RUN_CASES(LargeTableKernels,
          [](const Case& row) { return !row.name.ends_with("fft") && !row.name.ends_with("fftn"); });

/// Not a ModeTest, which would give tens of GiB back to the driver after each case.
class LargeTable : public testing::TestWithParam<const Case*> {
 public:
  static void SetUpTestSuite() {
    if (gpu_count() == 0) return;
    set_default_device(Device::cuda());
    print_line(
        fmt::format("{}, with {} free", default_device().description(), format_bytes(free_gpu_bytes())));
    std::string titles = fmt::format("{:<22}{:<8}", "op", "dtype");
    for (const Column& column : columns) titles += fmt::format("{:<16}", column.title);
    print_line(titles);
  }

  static void TearDownTestSuite() {
    if (gpu_count() == 0) return;
    release_cached_memory();
    set_default_device(Device::cpu());
  }

 protected:
  static void print_line(const std::string& text) {
    fmt::print("{}\n", text);
    std::fflush(stdout);
  }

  /// Runs one cell of the table. The reason for a skip is added to `notes`.
  static std::string outcome(const Column& column, const GrownCase& grown, std::string& notes) {
    const auto start = std::chrono::steady_clock::now();
    try {
      for (const bool captured : column.ways()) {
        const testing::AssertionResult result = grown.check(default_device(), captured);
        EXPECT_TRUE(result) << column.title << (captured ? ", captured" : ", eager");
        if (!result) return "FAILED";
      }
    } catch (const OutOfMemory& error) {
      notes += fmt::format(" {} needs {} or more.", column.title, format_bytes(error.needed()));
      return "skipped";
    } catch (const Error& error) {
      ADD_FAILURE() << column.title << ": " << error.what();
      return "FAILED";
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return fmt::format("ok {:.2f} s", taken.count());
  }
};

TEST_P(LargeTable, Passes) {
  if (gpu_count() == 0) GTEST_SKIP() << "it needs a GPU";
  const Case& row = *GetParam();
  std::string cells;
  std::string notes;
  DType dtype = f32;
  for (const Column& column : columns) {
    // Each has new values, so that no result can be left over from the last.
    const GrownCase grown = column.of(row);
    dtype = row.inputs[0].dtype.value_or(grown.dtype());
    cells += fmt::format("{:<16}", outcome(column, grown, notes));
  }
  print_line(fmt::format("{:<22}{:<8}{}{}", row.name, dtype, cells, notes));
  if (cells.find("ok") == std::string::npos) GTEST_SKIP() << "it needs a GPU with more memory";
}

RUN_CASES(LargeTable, nullptr);

}  // namespace
}  // namespace snug::test
