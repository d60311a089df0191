#include "report/json.h"

#include <snug/report.h>

#include "io/file.h"
#include "report/memory_map.h"

namespace snug {
namespace {

using detail::Json;

Json spec_as_json(const Spec& spec) {
  return {{"shape", std::vector<int64_t>(spec.shape.begin(), spec.shape.end())},
          {"dtype", dtype_name(spec.dtype)}};
}

}  // namespace

Json detail::kernel_as_json(const PlannedKernel& kernel) {
  Json inputs = Json::array(), outputs = Json::array();
  for (const Spec& spec : kernel.inputs) inputs.push_back(spec_as_json(spec));
  for (const Spec& spec : kernel.outputs) outputs.push_back(spec_as_json(spec));
  return {{"name", kernel.name},
          {"file", kernel.line.file},
          {"line", kernel.line.line},
          {"scope", kernel.scope},
          {"implementation", kernel.implementation},
          {"inputs", std::move(inputs)},
          {"outputs", std::move(outputs)},
          {"traffic", kernel.traffic},
          {"flops", kernel.flops},
          {"expected_seconds", kernel.expected_seconds}};
}

Json detail::plan_as_json(const Plan& plan) {
  Json measures = Json::array();
  for (const Measure& measure : plan.measures)
    measures.push_back({{"kind", measure_name(measure.kind)}, {"description", measure.description}});

  Json buffers = Json::array();
  for (const PlannedBuffer& buffer : plan.buffers) {
    buffers.push_back({{"role", role_name(buffer.role)},
                       {"name", buffer.name},
                       {"shape", std::vector<int64_t>(buffer.spec.shape.begin(), buffer.spec.shape.end())},
                       {"dtype", dtype_name(buffer.spec.dtype)},
                       {"file", buffer.line.file},
                       {"line", buffer.line.line},
                       {"scope", buffer.line.scope},
                       {"bytes", buffer.bytes},
                       {"offset", buffer.offset < 0 ? Json() : Json(buffer.offset)},
                       {"first", buffer.first},
                       {"last", buffer.last}});
  }

  Json kernels = Json::array();
  for (const PlannedKernel& kernel : plan.kernels) kernels.push_back(kernel_as_json(kernel));

  return {{"fits", plan.fits()},
          {"budget", plan.budget == unlimited ? Json() : Json(plan.budget)},
          {"peak", plan.peak},
          {"lower_bound", plan.lower_bound},
          {"state", plan.state},
          {"inputs", plan.inputs},
          {"outputs", plan.outputs},
          {"arena", plan.arena},
          {"temporaries", plan.temporaries},
          {"workspaces", plan.workspaces},
          {"unconstrained_peak", plan.unconstrained_peak},
          {"expected_seconds", plan.expected_seconds},
          {"modelled_card", modelled_card()},
          {"added_seconds", plan.added_seconds},
          {"prefetch", plan.prefetch},
          {"sent", plan.sent},
          {"measures", std::move(measures)},
          {"buffers", std::move(buffers)},
          {"kernels", std::move(kernels)}};
}

Json detail::scopes_as_json(const Profile& profile) {
  Json scopes = Json::array();
  for (const auto& [scope, kernels, seconds, expected, roofline] : profile.by_scope()) {
    scopes.push_back({{"scope", scope},
                      {"kernels", kernels},
                      {"seconds", seconds},
                      {"expected_seconds", expected},
                      {"roofline_seconds", roofline}});
  }
  return scopes;
}

std::string detail::json_text(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

void detail::save_text(const std::string& path, std::string_view text) {
  io::AtomicFile file(path);
  file.write(text);
  file.commit();
}

std::string to_json(const Plan& plan) { return detail::json_text(detail::plan_as_json(plan)); }

}  // namespace snug
