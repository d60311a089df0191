// For check_picture.py: writes pictures of a few plans into a folder.

#include <snug/snug.h>

using namespace snug;

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "usage: write_pictures FOLDER\n");
    return 2;
  }
  const std::string folder = argv[1];
  save_html(folder + "/empty.html", plan([] {}));

  const Tensor w = randn({64, 64}).set_name("</script><img src=x onerror=\"document.title='run'\"><!-- \xff");
  const auto step = [&](const Tensor& x) {
    const nn::Scope scope("<img src=y>");
    return sum(matmul(tanh(matmul(x, w)).set_name("hidden"), w));
  };
  const Tensor x = randn({256, 64});
  const Profile measured =
      profile(Pool(default_device(), {.budget = 256_KiB, .gemm_workspace = 0}).capture(step, x), x);
  save_html(folder + "/profiled.html", measured);
  save_trace(folder + "/trace.json", measured);

  // Like a training step: each layer keeps a value from the way up for the way down.
  constexpr int64_t count = 20'000;
  Plan large{.peak = count * 1_MiB,
             .lower_bound = count * 1_MiB,
             .arena = count * 1_MiB,
             .temporaries = count * 1_MiB};
  large.kernels.assign(2 * count, {"layer"});
  for (int64_t i = 0; i < count; ++i) {
    large.buffers.push_back({PlannedBuffer::Role::temporary,
                             fmt::format("value {}", i),
                             {{1 << 18}},
                             {"model.cpp", static_cast<int>(1 + i / 1000)},
                             1_MiB,
                             i * 1_MiB,
                             i,
                             2 * count - 1 - i});
  }
  save_html(folder + "/large.html", large);
}
