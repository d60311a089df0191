// Reads a tokenizer.json.

#include <fmt/format.h>
#include <snug/error.h>
#include <snug/json_text.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/tokenizer.h"

namespace example {
namespace {

using nlohmann::json;
using snug::FormatError;

constexpr size_t most_splitters = 16;
constexpr size_t longest_pattern = 4096;
constexpr size_t longest_added_token = 1024;
constexpr size_t most_template_tokens = 1024;

/// What the ByteLevel step splits by, which files do not spell out.
constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// A value in the file, which knows its place for messages. One that is missing is null.
class Field {
 public:
  explicit Field(const json& value) : value_(value) {}

  const json& value() const { return value_; }
  bool is_set() const { return !value_.is_null(); }

  Field operator[](const std::string& key) const {
    static const json missing;
    if (is_set() && !value_.is_object()) refuse("an object");
    const auto found = value_.find(key);
    return {found == value_.end() ? missing : *found, name_.empty() ? key : name_ + "." + key};
  }

  void for_each(const std::function<void(const Field&)>& visit) const {
    if (!value_.is_array()) refuse("a list");
    for (size_t i = 0; i < value_.size(); ++i) visit({value_[i], fmt::format("{}[{}]", name_, i)});
  }

  const std::string& text() const {
    if (!value_.is_string()) refuse("a string");
    return value_.get_ref<const std::string&>();
  }
  bool flag(bool otherwise = false) const {
    if (is_set() && !value_.is_boolean()) refuse("true or false");
    return is_set() ? value_.get<bool>() : otherwise;
  }
  int32_t id() const {
    if (!is_id(value_)) refuse("a token id");
    return value_;
  }
  static bool is_id(const json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() < INT32_MAX;
  }

  /// The `type` of an object, which must be one of `allowed`.
  const std::string& type(const std::vector<std::string>& allowed) const {
    const Field given = (*this)["type"];
    if (!given.value_.is_string() || std::ranges::count(allowed, given.text()) == 0)
      given.refuse("one of " + json(allowed).dump());
    return given.text();
  }
  /// For a setting that does nothing when it is null or `neutral`.
  void allow_only(const json& neutral) const {
    if (is_set() && value_ != neutral) refuse(neutral.dump());
  }

  [[noreturn]] void refuse(std::string_view needed) const {
    const std::string shown = !is_set() ? "not set" : value_.size() > 2 ? "set" : value_.dump();
    throw FormatError(fmt::format("{:.200} is {:.80}, and this tokenizer needs {}",
                                  name_.empty() ? "its content" : name_, shown, needed));
  }

 private:
  Field(const json& value, std::string name) : value_(value), name_(std::move(name)) {}

  const json& value_;
  std::string name_;
};

Regex read_pattern(const Field& pattern) {
  const bool is_literal = pattern["String"].is_set();
  const Field source = pattern[is_literal ? "String" : "Regex"];
  if (source.text().size() > longest_pattern) source.refuse(fmt::format("at most {} bytes", longest_pattern));
  return is_literal ? Regex::literal(source.text()) : Regex(source.text());
}

}  // namespace

class TokenizerFile {
 public:
  /// `truncation` and `padding` are not read: transformers too sets them for each call instead.
  static Tokenizer read(const Field& root) {
    TokenizerFile file;
    file.read_model(root["model"]);
    read_normalizer(root["normalizer"]);
    file.read_splitter(root["pre_tokenizer"]);
    if (!file.has_byte_level_) root["pre_tokenizer"].refuse("a ByteLevel step");
    root["decoder"].type({"ByteLevel"});
    if (root["added_tokens"].is_set()) file.read_added(root["added_tokens"], root["model"]["vocab"]);
    file.read_post_processor(root["post_processor"]);
    return std::move(file.result_);
  }

 private:
  static void read_normalizer(const Field& normalizer) {
    if (!normalizer.is_set()) return;
    if (normalizer["type"].value() != "Sequence") normalizer["type"].refuse("no normalizer");
    normalizer["normalizers"].for_each(read_normalizer);
  }

  void read_model(const Field& model) {
    // The first files had no type.
    if (model["type"].is_set()) model.type({"BPE"});
    model["dropout"].allow_only(0);
    model["continuing_subword_prefix"].allow_only("");
    model["end_of_word_suffix"].allow_only("");
    model["byte_fallback"].allow_only(false);
    result_.takes_whole_words_ = model["ignore_merges"].flag();

    const Field vocabulary = model["vocab"];
    if (!vocabulary.value().is_object()) vocabulary.refuse("a map from tokens to ids");
    for (const auto& [spelling, id] : vocabulary.value().items()) {
      if (!Field::is_id(id)) vocabulary[spelling].refuse("a token id");
      const std::optional<std::string> bytes = bytes_of_token(spelling);
      if (!result_.bytes_.emplace(id, bytes.value_or(spelling)).second)
        vocabulary[spelling].refuse("an id that no other token has");
      if (bytes) result_.bpe_.add_token(*bytes, id);
    }
    if (!result_.bpe_.has_every_byte() && model["unk_token"].is_set())
      model["unk_token"].refuse("none, or a token for every byte");
    model["merges"].for_each([&](const Field& merge) { read_merge(merge); });
  }

  /// A pair, or in older files one string with a space.
  void read_merge(const Field& merge) {
    const json& value = merge.value();
    std::optional<std::string> left;
    std::optional<std::string> right;
    if (value.is_string()) {
      const std::string_view both = merge.text();
      if (both.starts_with("#version")) return;
      if (const size_t space = both.find(' '); space != std::string_view::npos) {
        left = bytes_of_token(both.substr(0, space));
        right = bytes_of_token(both.substr(space + 1));
      }
    } else if (value.is_array() && value.size() == 2 && value[0].is_string() && value[1].is_string()) {
      left = bytes_of_token(value[0].get_ref<const std::string&>());
      right = bytes_of_token(value[1].get_ref<const std::string&>());
    }
    if (!left || !right || left->empty() || right->empty() || !result_.bpe_.add_merge(*left, *right))
      merge.refuse("two byte-level tokens that join into a third");
  }

  void read_splitter(const Field& step) {
    const std::string& type = step.type({"ByteLevel", "Digits", "Sequence", "Split"});
    if (type == "Sequence")
      return step["pretokenizers"].for_each([&](const Field& inner) { read_splitter(inner); });
    // A later step would see the characters that stand for bytes.
    if (has_byte_level_) step["type"].refuse("ByteLevel to be the last step");
    if (result_.splitters_.size() == most_splitters)
      step.refuse(fmt::format("at most {} steps", most_splitters));

    Tokenizer::Splitter& splitter = result_.splitters_.emplace_back();
    if (type == "ByteLevel") {
      has_byte_level_ = true;
      splitter.adds_prefix_space = step["add_prefix_space"].flag(true);
      if (step["use_regex"].flag(true)) splitter.pattern.emplace(gpt2_pattern);
    } else if (type == "Digits") {
      splitter.pattern.emplace(step["individual_digits"].flag() ? R"(\p{N})" : R"(\p{N}+)");
    } else {
      splitter.pattern = read_pattern(step["pattern"]);
      const Field behavior = step["behavior"];
      if (behavior.value() == "Removed") {
        (step["invert"].flag() ? splitter.keeps_gaps : splitter.keeps_matches) = false;
      } else if (behavior.value() != "Isolated") {
        behavior.refuse(R"("Isolated" or "Removed")");
      }
    }
  }

  void read_added(const Field& tokens, const Field& vocabulary) {
    // Hugging Face's library numbers them itself, so a file with other ids means two things.
    auto next_id = static_cast<int64_t>(vocabulary.value().size());
    tokens.for_each([&](const Field& token) {
      for (const char* option : {"single_word", "lstrip", "rstrip"}) token[option].allow_only(false);
      const std::string& content = token["content"].text();
      if (content.empty() || content.size() > longest_added_token)
        token["content"].refuse(fmt::format("from 1 to {} bytes", longest_added_token));
      const bool is_new = !vocabulary[content].is_set();
      const int32_t id = token["id"].id();
      const int64_t expected = is_new ? next_id++ : vocabulary[content].id();
      if (id != expected) token["id"].refuse(fmt::format("{} there", expected));

      const bool is_special = token["special"].flag();
      result_.added_.at(token["normalized"].flag(!is_special) ? 1 : 0)[content] = id;
      if (is_special || is_new) result_.bytes_[id] = is_special ? "" : content;
    });
  }

  void read_post_processor(const Field& step) {
    if (!step.is_set()) return;
    const std::string& type = step.type({"ByteLevel", "Sequence", "TemplateProcessing"});
    if (type == "Sequence")
      return step["processors"].for_each([&](const Field& inner) { read_post_processor(inner); });
    // That one changes only offsets.
    if (type == "ByteLevel") return;
    if (std::exchange(has_template_, true)) step["type"].refuse("one template at most");

    int texts = 0;
    step["single"].for_each([&](const Field& piece) {
      if (piece["Sequence"].is_set()) {
        piece["Sequence"]["id"].allow_only("A");
        ++texts;
        return;
      }
      std::vector<int64_t>& ids = texts == 0 ? result_.prefix_ : result_.suffix_;
      step["special_tokens"][piece["SpecialToken"]["id"].text()]["ids"].for_each(
          [&](const Field& id) { ids.push_back(id.id()); });
      if (ids.size() > most_template_tokens)
        piece.refuse(fmt::format("at most {} tokens", most_template_tokens));
    });
    if (texts != 1) step["single"].refuse("the text in it once");
  }

  Tokenizer result_;
  bool has_byte_level_ = false;
  bool has_template_ = false;
};

Tokenizer Tokenizer::load(const std::string& path) {
  const json root = json::parse(snug::read_json_text(path));
  try {
    return TokenizerFile::read(Field(root));
  } catch (const FormatError& error) {
    throw FormatError(path + ": " + error.what());
  }
}

}  // namespace example
