#pragma once

#include <array>
#include <functional>
#include <map>
#include <span>

#include "text/bpe.h"
#include "text/regex.h"

namespace example {

/// A Hugging Face tokenizer of the byte-level BPE kind, as GPT-2 and Llama 3 have. Thread-safe.
class Tokenizer {
 public:
  static constexpr int64_t longest_text = int64_t{8} << 20;

  /// Reads a tokenizer.json. Throws snug::FormatError, naming the setting, if it asks for anything else.
  static Tokenizer load(const std::string& path);

  /// With the tokens that the file puts around every text, such as a BOS. Throws snug::Error if `text` is not
  /// UTF-8 or is too long.
  std::vector<int64_t> encode(std::string_view text) const;

  /// What a token adds to the text, which may be part of a character: see Utf8Stream. A special token adds
  /// nothing, and nor does an id that the file lacks, as models often have more scores than tokens.
  std::string_view bytes_of(int64_t id) const;
  std::string decode(std::span<const int64_t> ids) const;

 private:
  friend class TokenizerFile;

  /// Tokens that are cut out of the text before anything else.
  using AddedTokens = std::map<std::string, int32_t, std::less<>>;

  /// One step in cutting text into words.
  struct Splitter {
    bool adds_prefix_space = false;
    std::optional<Regex> pattern;
    bool keeps_matches = true;
    bool keeps_gaps = true;
  };

  void encode_around_added(std::string_view text, size_t round, std::vector<int64_t>& ids) const;
  void encode_words(std::string_view text, size_t step, std::vector<int64_t>& ids) const;

  /// In two rounds: those that the file marks as not normalized, then the others.
  std::array<AddedTokens, 2> added_;
  std::vector<Splitter> splitters_;
  Bpe bpe_;
  /// Whether a word that is a token skips the merges.
  bool takes_whole_words_ = false;
  std::vector<int64_t> prefix_, suffix_;
  std::unordered_map<int64_t, std::string> bytes_;
};

}  // namespace example
