#pragma once

#include <snug/tensor.h>

#include <optional>
#include <random>
#include <string>
#include <vector>

namespace example {

/// Both tasks use this many tokens, as HyenaDNA does.
inline constexpr int64_t hyena_vocabulary = 16;

/// i32 (batch, length) on the CPU. A label is the next token, or -100 where that is not to be predicted.
struct TokenBatch {
  snug::Tensor tokens;
  snug::Tensor labels;
};

/// Associative recall: pairs of a key and its value. Each sequence has its own pairing, so a value can be
/// predicted only from where its key came before.
TokenBatch recall_batch(int64_t batch, int64_t length, std::mt19937_64& random);

/// The records of a FASTA file, end to end with a separator between them.
class Genome {
 public:
  /// Lines may be wrapped, of either case, and end in LF, CRLF or CR. N and the other ambiguity codes are one
  /// token, which is never a label. Throws FormatError, naming the line, for anything else.
  explicit Genome(const std::string& path);

  /// Windows at random places. Throws ShapeError if the file has no more than `length` tokens.
  TokenBatch sample(int64_t batch, int64_t length, std::mt19937_64& random) const;

 private:
  /// Returns what is wrong with it, if anything.
  std::optional<std::string> read_line(std::string_view line);

  std::vector<uint8_t> tokens_;
};

}  // namespace example
