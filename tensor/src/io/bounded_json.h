#pragma once

#include <fmt/core.h>
#include <snug/bytes.h>

#include <nlohmann/json.hpp>
#include <unordered_set>

#include "io/file.h"

namespace snug::io {

inline constexpr int64_t longest_json = 32_MiB;

/// Walks a JSON text without keeping it, and refuses one that is malformed, repeats a key, or would take far
/// more memory as a tree than any real file does.
class JsonLimits final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit JsonLimits(std::string_view path) : path_(path) {}

  bool null() override { return count_value(); }
  bool boolean(bool /*value*/) override { return count_value(); }
  bool number_integer(number_integer_t /*value*/) override { return count_value(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count_value(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count_value(); }
  bool string(string_t& /*value*/) override { return count_value(); }
  bool binary(binary_t& /*value*/) override { return count_value(); }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) throw_format_error(path_, in_quotes(name) + " is named twice");
    return within(keys_.back().size(), 1 << 18, "keys in one object");
  }

  bool parse_error(size_t position, const std::string& token,
                   const nlohmann::json::exception& /*error*/) override {
    throw_format_error(path_,
                       fmt::format("its text is not JSON: it is malformed at byte {}, near {}", position,
                                   in_quotes(token.substr(token.size() > 40 ? token.size() - 40 : 0))));
  }

 private:
  bool count_value() { return within(++values_, 1 << 22, "values"); }
  bool enter() {
    keys_.emplace_back();
    return within(keys_.size(), 8, "levels of nesting") && count_value();
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }
  bool within(size_t count, size_t limit, std::string_view what) const {
    if (count > limit) throw_format_error(path_, fmt::format("its JSON has more than {} {}", limit, what));
    return true;
  }

  std::string_view path_;
  size_t values_ = 0;
  /// For each object or array that is open.
  std::vector<std::unordered_set<std::string>> keys_;
};

inline void check_json_length(std::string_view path, uint64_t bytes) {
  if (bytes <= longest_json) return;
  throw_format_error(
      path, fmt::format("its JSON of {} bytes is past the limit of {}", bytes, format_bytes(longest_json)));
}

inline void check_json(std::string_view path, const std::string& text) {
  check_json_length(path, text.size());
  JsonLimits limits(path);
  nlohmann::json::sax_parse(text, &limits);
}

inline nlohmann::json read_json(const InputFile& file, int64_t offset, int64_t bytes) {
  check_json_length(file.path(), bytes);
  const std::string text = file.read(offset, bytes);
  check_json(file.path(), text);
  return nlohmann::json::parse(text);
}

}  // namespace snug::io
