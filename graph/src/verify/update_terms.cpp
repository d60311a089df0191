#include "verify/update_terms.h"

#include <snug/views.h>

#include <set>

#include "loop/loop.h"

namespace snug::detail {
namespace {

using Code = loop::Instruction::Code;

/// Follows the value `id` back through sums, and through what only rounds or selects it.
std::set<int> computed_terms(const loop::Program& program, int id) {
  std::set<int> terms;
  std::set<std::pair<int, bool>> seen;
  for (std::vector<std::pair<int, bool>> open = {{id, false}}; !open.empty();) {
    const auto [at, is_in_sum] = open.back();
    open.pop_back();
    const loop::Instruction& instruction = program.code[at];
    if (instruction.input >= 0 || !is_inexact(instruction.dtype) || !seen.emplace(at, is_in_sum).second)
      continue;
    const std::string_view op = instruction.op != nullptr ? instruction.op->name : "";
    if (op == "add" || op == "subtract") {
      for (const int arg : instruction.args) open.emplace_back(arg, true);
    } else if (op == "where") {
      open.insert(open.end(), {{instruction.args[1], is_in_sum}, {instruction.args[2], is_in_sum}});
    } else if (instruction.code == Code::cast || op.starts_with("dithered_")) {
      open.emplace_back(instruction.args[0], is_in_sum);
    } else if (is_in_sum) {
      terms.insert(at);
    }
  }
  return terms;
}

}  // namespace

std::optional<Node> terms_of_sums(const Node& node) {
  const std::optional<loop::Loop> sums = loop::Loop::of(node);
  if (!sums) return {};
  loop::Loop terms = *sums;
  terms.plain_reference = nullptr;
  terms.outputs.clear();
  terms.program.results.clear();
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    for (const int term : computed_terms(sums->program, sums->program.results[i])) {
      const Tensor values = empty_like(unbroadcast(node.outputs[i]), sums->program.code[term].dtype);
      terms.outputs.push_back(loop::Access::of(broadcast_to(values, sums->shape)));
      terms.program.results.push_back(term);
    }
  }
  if (terms.outputs.empty()) return {};
  terms.prune();
  return terms.to_node(node.line);
}

}  // namespace snug::detail
