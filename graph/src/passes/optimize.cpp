#include <array>
#include <span>

#include "ir/editor.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

struct Pass {
  std::string_view name;
  Ir (*run)(Ir);
};

constexpr std::array<Pass, 4> simplifying = {{{"remove_dead_code", remove_dead_code},
                                              {"forward_copies", forward_copies},
                                              {"fold_neighbours", fold_neighbours},
                                              {"inline_elementwise", inline_elementwise}}};
constexpr std::array<Pass, 5> joining = {{{"merge_loops", merge_loops},
                                          {"fold_into_matvecs", fold_into_matvecs},
                                          {"remove_dead_code", remove_dead_code},
                                          {"write_in_place", write_in_place},
                                          {"pack_loops", pack_loops}}};

Ir run_all(std::span<const Pass> passes, Ir ir, const AfterPass& after_each = {}) {
  for (const Pass& pass : passes) {
    ir = pass.run(std::move(ir));
    if (after_each) after_each(pass.name, ir);
  }
  return ir;
}

}  // namespace

Ir limit_arena(Ir ir, const WorkspaceLimits& limits) {
  // Half of the tenth that optimising may add to the arena. The rest is for the gaps between buffers.
  constexpr double allowed_growth = 1.05;
  ir.workspace_limits = limits;
  Editor editor(std::move(ir));
  const double peak = editor.live_bytes().peak();
  ir = std::move(editor).finish();
  ir.arena_limit = peak * allowed_growth;
  return ir;
}

Ir simplify(Ir ir) { return run_all(simplifying, std::move(ir)); }

Ir simplify_without_folding(Ir ir) {
  for (const Pass& pass : simplifying) {
    if (pass.run != fold_neighbours) ir = pass.run(std::move(ir));
  }
  return ir;
}

Ir join_loops(Ir ir, bool packs) {
  return run_all(std::span(joining).first(joining.size() - (packs ? 0 : 1)), std::move(ir));
}

Ir optimize(Ir ir, const AfterPass& after_each) {
  return run_all(joining, run_all(simplifying, std::move(ir), after_each), after_each);
}

}  // namespace snug::detail
