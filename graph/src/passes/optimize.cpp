#include <array>

#include "passes/passes.h"

namespace snug::detail {

Ir optimize(Ir ir, const std::function<void(std::string_view, const Ir&)>& after_each) {
  struct Pass {
    std::string_view name;
    Ir (*run)(Ir);
  };
  constexpr std::array<Pass, 8> passes = {{{"remove_dead_code", remove_dead_code},
                                           {"forward_copies", forward_copies},
                                           {"fold_neighbours", fold_neighbours},
                                           {"inline_elementwise", inline_elementwise},
                                           {"merge_loops", merge_loops},
                                           {"remove_dead_code", remove_dead_code},
                                           {"write_in_place", write_in_place},
                                           {"pack_loops", pack_loops}}};
  for (const Pass& pass : passes) {
    ir = pass.run(std::move(ir));
    if (after_each) after_each(pass.name, ir);
  }
  return ir;
}

}  // namespace snug::detail
