#include <snug/snug.h>

int main() {
  using namespace snug;
  set_default_device(Device::best());
  const Tensor total = sum(arange(5) * 2);
  fmt::print("{}\n", total);
  return total.item<int64_t>() == 20 ? 0 : 1;
}
