// A row times a matrix that fills much of the card. The matrix is never copied, or widened, or doubled for
// tuning.

#include "common/command_line.h"
#include "common/report.h"

using namespace snug;

int main(int argc, char** argv) {
  int64_t depth = 128;
  int64_t columns = 50'000'000;
  DType dtype = f16;
  int64_t budget = 22_GiB;
  return example::CommandLine("Multiplies a (1, depth) f16 row by a (depth, columns) matrix within a budget.")
      .size("--depth", depth, "Rows of the matrix")
      .size("--columns", columns, "Columns of the matrix")
      .option("--dtype", dtype, "Of the matrix, such as f16 or i8")
      .bytes("--budget", budget, "For everything on the device")
      .run(argc, argv, [&] {
        set_memory_budget(budget);
        const Tensor row = randn({1, depth}, f16);
        const Tensor matrix = randint(-1, 2, {depth, columns}, dtype);

        Pool pool(default_device(), {.budget = budget});
        const auto product =
            pool.capture([](const Tensor& a, const Tensor& b) { return matmul(a, b); }, row, matrix);
        fmt::print("{}\n", product(row, matrix));
        return example::report(product, {row, matrix});
      });
}
