// For check_dlpack.py, which loads it: a captured step behind a C function.

#include <snug/dlpack.h>
#include <snug/snug.h>

using namespace snug;

/// Writes `2x + 1` over `x`, and gives back `x` and its sums along the last axis, all on `stream`. Returns
/// null, or what went wrong.
extern "C" const char* run_step(DLManagedTensor* given, NativeStream stream, DLManagedTensor** results) {
  static std::map<std::string, Graph<>> graphs;
  static std::string failure;
  try {
    std::optional<StreamScope> scope;
    if (const DLDevice where = given->dl_tensor.device; where.device_type == kDLCUDA)
      scope.emplace(Stream::wrap(stream, Device::cuda(where.device_id)));
    const Tensor x = from_dlpack(given);
    const auto [graph, is_new] = graphs.try_emplace(fmt::format("{} {}", x.spec(), x.device()));
    if (is_new)
      graph->second =
          Pool(x.device()).capture([](const Tensor& a) { return sum(a.assign(2 * a + 1), -1); }, x);

    const int64_t allocations = memory_stats(x.device()).allocations;
    const Tensor sums = graph->second(x);
    if (memory_stats(x.device()).allocations != allocations)
      return "the replay allocated, so it copied something";
    results[0] = to_dlpack(x);
    results[1] = to_dlpack(sums);
    return nullptr;
  } catch (const std::exception& error) {
    failure = error.what();
    return failure.c_str();
  }
}
