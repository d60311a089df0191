#pragma once

#include <snug/report.h>

#include <nlohmann/json.hpp>

namespace snug::detail {

using Json = nlohmann::ordered_json;

Json kernel_as_json(const PlannedKernel& kernel);
Json plan_as_json(const Plan& plan);
/// Throws as Profile::by_scope does.
Json scopes_as_json(const Profile& profile);

/// In ASCII. Bytes of a user's name that are not UTF-8 become U+FFFD.
std::string json_text(const Json& value);

/// Replaces the file whole, or throws FormatError.
void save_text(const std::string& path, std::string_view text);

}  // namespace snug::detail
