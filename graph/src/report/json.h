#pragma once

#include <snug/report.h>

#include <nlohmann/json.hpp>

namespace snug {
namespace detail {

using Json = nlohmann::ordered_json;

/// In ASCII. Bytes of a user's name that are not UTF-8 become U+FFFD.
std::string json_text(const Json& value);

/// Replaces the file whole, or throws FormatError.
void save_text(const std::string& path, std::string_view text);

}  // namespace detail

void to_json(detail::Json& json, const PlannedKernel& kernel);
void to_json(detail::Json& json, const Profile::ScopeTotal& total);
void to_json(detail::Json& json, const Plan& plan);

}  // namespace snug
