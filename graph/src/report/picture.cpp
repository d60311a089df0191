// Puts a plan into picture.html, which draws it.

#include <array>

#include "report/json.h"
#include "report/text.h"

namespace snug {
namespace {

using detail::Json;

constexpr std::array<std::array<std::string_view, 2>, 1> files = {{
#include "picture.inc"
}};
constexpr std::string_view page = files[0][1];

void save_page(const std::string& path, const Plan& plan, Json timings) {
  Json data = plan;
  data["fullest"] = detail::fullest_kernel(plan);
  data["timings"] = std::move(timings);

  constexpr std::string_view slot = "PLAN_AS_JSON";
  const size_t at = page.find(slot);
  std::string html(page.substr(0, at));
  // With no `<` in it, no name can end the element that holds the data. The page shows names only as text.
  for (const char c : detail::json_text(data)) html += c == '<' ? "\\u003c" : std::string_view(&c, 1);
  detail::save_text(path, html.append(page.substr(at + slot.size())));
}

}  // namespace

void save_html(const std::string& path, const Plan& plan) { save_page(path, plan, nullptr); }

void save_html(const std::string& path, const Profile& profile) {
  save_page(path, profile.plan,
            {{"seconds", profile.seconds},
             {"roofline_seconds", profile.roofline_seconds},
             {"scopes", profile.by_scope()},
             {"device", profile.device},
             {"peak_bandwidth", profile.peak_bandwidth}});
}

}  // namespace snug
