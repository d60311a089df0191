#include <array>
#include <span>

#include "passes/passes.h"

namespace snug::detail {
namespace {

struct Pass {
  std::string_view name;
  Ir (*run)(Ir);
};

constexpr std::array<Pass, 5> simplifying = {{{"remove_dead_code", remove_dead_code},
                                              {"forward_copies", forward_copies},
                                              {"fold_neighbours", fold_neighbours},
                                              {"inline_elementwise", inline_elementwise},
                                              {"choose_layouts", choose_layouts}}};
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
