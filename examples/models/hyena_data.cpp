#include "models/hyena_data.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>
#include <numeric>

#include "common/file_kind.h"

namespace example {
namespace {

constexpr int32_t no_label = -100;

// A base's token is its place in this list.
constexpr std::string_view bases = "ACGT";
constexpr std::string_view ambiguous = "NRYSWKMBDHV-";
constexpr uint8_t unknown = 4;
constexpr uint8_t separator = 5;

/// `sequence()` gives `length + 1` tokens.
template <class Sequence, class IsPredicted>
TokenBatch make_batch(int64_t batch, int64_t length, Sequence sequence, IsPredicted is_predicted) {
  std::vector<int32_t> tokens;
  std::vector<int32_t> labels;
  for (int64_t row = 0; row < batch; ++row) {
    const auto all = sequence();
    for (int64_t i = 0; i < length; ++i) {
      tokens.push_back(all[i]);
      labels.push_back(is_predicted(all[i + 1]) ? all[i + 1] : no_label);
    }
  }
  const snug::Device cpu = snug::Device::cpu();
  return {snug::from_vector(tokens, {batch, length}, cpu), snug::from_vector(labels, {batch, length}, cpu)};
}

}  // namespace

TokenBatch recall_batch(int64_t batch, int64_t length, std::mt19937_64& random) {
  constexpr int keys = hyena_vocabulary / 2;
  const auto sequence = [&] {
    std::array<int32_t, keys> values{};
    std::iota(values.begin(), values.end(), keys);
    std::shuffle(values.begin(), values.end(), random);
    std::vector<int32_t> pairs;
    while (std::ssize(pairs) <= length) {
      const auto key = static_cast<int32_t>(random() % keys);
      pairs.insert(pairs.end(), {key, values.at(key)});
    }
    return pairs;
  };
  return make_batch(batch, length, sequence, [](int32_t token) { return token >= keys; });
}

Genome::Genome(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw snug::FormatError(fmt::format("{}: it cannot be opened", path));
  int64_t number = 0;
  for (std::string lines; std::getline(file, lines);) {
    if (const auto reason = number == 0 ? why_not_text(lines) : std::nullopt)
      throw snug::FormatError(fmt::format("{}: {}", path, *reason));
    // A line may also end in CR, with or without an LF.
    size_t start = 0;
    do {
      const size_t end = std::min(lines.find('\r', start), lines.size());
      ++number;
      if (const auto problem = read_line(std::string_view(lines).substr(start, end - start)))
        throw snug::FormatError(fmt::format("{}, line {}: {}", path, number, *problem));
      start = end + 1;
    } while (start < lines.size());
  }
  if (file.bad()) throw snug::FormatError(fmt::format("{}: it cannot be read", path));
}

std::optional<std::string> Genome::read_line(std::string_view line) {
  // Files that were joined have a mark each.
  if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  if (line.find('\0') != std::string_view::npos) return "it is binary, or in UTF-16. Save it as plain text";
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  if (line.starts_with('@')) return "it looks like FASTQ. Convert it, as with `seqtk seq -A`";
  if (line.starts_with('>') && !tokens_.empty()) tokens_.push_back(separator);
  if (line.starts_with('>') || line.starts_with(';')) return {};
  for (const unsigned char symbol : line) {
    const char letter = std::toupper(symbol) == 'U' ? 'T' : static_cast<char>(std::toupper(symbol));
    if (const size_t base = bases.find(letter); base != std::string_view::npos) {
      tokens_.push_back(static_cast<uint8_t>(base));
    } else if (ambiguous.find(letter) != std::string_view::npos) {
      tokens_.push_back(unknown);
    } else if (std::isspace(symbol) == 0) {
      const std::string shown = std::isgraph(symbol) != 0 ? fmt::format(" ('{:c}')", symbol) : "";
      return fmt::format("byte {:#04x}{} is not a nucleotide; is it a FASTA file of DNA?", symbol, shown);
    }
  }
  return {};
}

TokenBatch Genome::sample(int64_t batch, int64_t length, std::mt19937_64& random) const {
  if (std::ssize(tokens_) <= length) {
    throw snug::ShapeError(
        fmt::format("the file has {} bases, too few for a length of {}", tokens_.size(), length));
  }
  return make_batch(
      batch, length, [&] { return &tokens_[random() % (tokens_.size() - length)]; },
      [](uint8_t token) { return token < unknown; });
}

}  // namespace example
