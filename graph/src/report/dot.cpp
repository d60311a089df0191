#include <set>

#include "report/text.h"

namespace snug::detail {
namespace {

/// Lines as a quoted label. Names come from the user, so nothing in them may end the string or act as an
/// escape.
std::string label(std::initializer_list<std::string> lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    if (!text.empty()) text += "\\n";
    for (const char c : line) {
      if (c == '"' || c == '\\') text += '\\';
      text += static_cast<unsigned char>(c) < ' ' ? std::string(" ")
              : c == '&'                          ? std::string("&amp;")
                                                  : std::string(1, c);
    }
  }
  return '"' + text + '"';
}

}  // namespace

std::string to_dot(const PlannedStep& step) {
  const std::vector<PlannedBuffer>& buffers = step.plan.buffers;
  std::string text = "digraph step {\n  node [shape=box];\n";
  // The vertices whose values each buffer may hold.
  std::vector<std::set<std::string>> sources(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].offset >= 0) continue;
    text += fmt::format(
        "  t{} [shape=ellipse, label={}];\n", i,
        label({buffers[i].name, fmt::format("{} {}", role_name(buffers[i].role), buffers[i].spec)}));
    if (buffers[i].role != PlannedBuffer::Role::output) sources[i] = {fmt::format("t{}", i)};
  }

  for (size_t position = 0; position < step.ir.nodes.size(); ++position) {
    const Node& node = step.ir.nodes[position];
    const std::string vertex = fmt::format("k{}", position);
    const PlannedKernel& kernel = step.plan.kernels[position];
    text += fmt::format("  {} [label={}];\n", vertex,
                        label({fmt::format("{}: {}", position, kernel.name), node.line.str(), kernel.scope,
                               kernel.implementation}));
    std::set<std::string> edges;
    for_each_addressed(node, [&](const Tensor& t, bool is_output) {
      const size_t i = step.buffer_of.at(t.storage().get());
      if (!is_output) {
        for (const std::string& source : sources[i])
          edges.insert(
              fmt::format("  {} -> {} [label={}];\n", source, vertex, label({to_string(buffers[i].spec)})));
        return;
      }
      if (covers_storage(t)) sources[i].clear();
      sources[i].insert(vertex);
      if (buffers[i].offset < 0) edges.insert(fmt::format("  {} -> t{} [style=bold];\n", vertex, i));
    });
    for (const std::string& edge : edges) text += edge;
  }
  return text + "}\n";
}

}  // namespace snug::detail
