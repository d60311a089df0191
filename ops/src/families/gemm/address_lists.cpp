#include "gemm/address_lists.h"

#include "jit/module.h"

namespace snug::gemm {
namespace {

int64_t bytes_of_one_list(const Problem& problem) {
  return round_up(problem.batch_size() * int64_t{sizeof(void*)}, 256);
}

}  // namespace

int64_t address_list_bytes(const Problem& problem) { return std::ssize(roles) * bytes_of_one_list(problem); }

ByRole<void*> address_lists(const Problem& problem, void* workspace) {
  ByRole<void*> lists{};
  for (const Role role : roles) {
    if (problem.has(role))
      lists[role] = static_cast<std::byte*>(workspace) + role * bytes_of_one_list(problem);
  }
  return lists;
}

std::unique_ptr<Launch> prepare_address_lists(const Problem& problem, const Target& target) {
  constexpr int threads = 128;
  const std::string source = fmt::format(
      "constexpr int batch_rank = {};\n#include \"gemm/kernels/address_lists.cuh\"\n", problem.batch.size());
  ByRole<int64_t> items{};
  for (const Role role : roles) items[role] = problem.has(role) ? itemsize(problem[role].dtype) : 0;
  return jit::make_launch([=, kernel = jit::load(source, target)->kernel("list_addresses"),
                           sizes = problem.axes()](const Addresses& at) {
    std::vector<Axis> axes = sizes;
    std::array operands = {problem.addresses(at), address_lists(problem, at.workspace)};
    ByRole<int64_t> item_bytes = items;
    std::array<void*, 4> arguments = {axes.data(), operands.data(), &operands[1], &item_bytes};
    kernel->launch_with({ceil_div(problem.batch_size(), threads), threads}, at.stream, arguments.data());
  });
}

}  // namespace snug::gemm
