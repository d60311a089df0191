#include <snug/memory.h>
#include <snug/stream.h>

#include <algorithm>
#include <iostream>

#include "common/command_line.h"
#include "sweep/measure.h"

namespace {

using namespace bench::sweep;
using nlohmann::json;

json answer(const json& request, const std::vector<Cell>& cells) {
  const auto cell = std::ranges::find(cells, request.at("cell").get<std::string>(), &Cell::name);
  if (cell == cells.end()) throw snug::Error("there is no such cell; --list names them");
  const std::string task = request.at("task");
  if (task == "measure") return measure(*cell);
  if (task != "compile" && task != "verify") throw snug::Error(fmt::format("there is no task '{}'", task));
  (task == "compile" ? compile : verify)(*cell);
  return json::object();
}

/// After a kernel's fault, every CUDA call of the process fails.
bool has_lost_device() {
  try {
    if (snug::default_device().is_cuda()) snug::release_cached_memory();
    return false;
  } catch (const snug::Error&) {
    return true;
  }
}

}  // namespace

int main(int argc, char** argv) {
  Scale scale;
  bool list = false;
  bool only_plan = false;
  return example::CommandLine(
             "snug's side of run_sweep.py. It answers each line of JSON on stdin with one on stdout.")
      .flag("--list", list, "Print the grid and stop")
      .flag("--small", scale.is_small, "Use sizes for the CPU")
      .flag("--plan", only_plan, "Only plan the cells, on meta tensors")
      .run(argc, argv, [&] {
        const std::vector<Cell> cells = grid(scale);
        if (list) {
          for (const Cell& cell : cells) fmt::print("{}\n", to_string(cell));
          return true;
        }
        if (only_plan) snug::set_default_device(snug::Device::meta());
        for (std::string line; std::getline(std::cin, line);) {
          json reply;
          try {
            reply = answer(json::parse(line), cells);
          } catch (const std::exception& error) {
            reply = {{"error", error.what()}, {"restart", has_lost_device()}};
          }
          std::cout << reply.dump(-1, ' ', false, json::error_handler_t::replace) << '\n' << std::flush;
        }
        return true;
      });
}
