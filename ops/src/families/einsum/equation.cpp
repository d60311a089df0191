#include "einsum/equation.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace snug::contraction {
namespace {

constexpr std::string_view letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
constexpr int first_unnamed = letters.size();
constexpr int64_t unnamed_limit = 64 - first_unnamed;

class Parser {
 public:
  Parser(std::string_view text, const std::vector<Tensor>& operands) : text_(text), operands_(operands) {}

  template <class Failure, class... Arguments>
  void require(bool holds, fmt::format_string<const Arguments&...> fault,
               const Arguments&... arguments) const {
    if (holds) return;
    std::vector<std::string> shapes;
    for (const Tensor& t : operands_) shapes.push_back(format_shape(t.shape()));
    throw Failure(fmt::format("einsum at {}: {}, in {:?} of {}", SourceLine::last_call().str(),
                              fmt::format(fault, arguments...), text_, fmt::join(shapes, ", ")));
  }

  /// With `unnamed` axes in place of "...", which are counted from the back, as broadcasting aligns them.
  Labels labels_of(std::string_view term, int64_t unnamed) const {
    Labels labels;
    for (size_t i = 0, dots = term.find("..."); i < term.size(); ++i) {
      if (i == dots) {
        while (unnamed > 0) labels.push_back(first_unnamed + static_cast<int>(--unnamed));
        i += 2;
        continue;
      }
      const size_t label = letters.find(term[i]);
      require<Error>(label != std::string_view::npos, "{:?} is neither a letter nor part of one \"...\"",
                     term.substr(i, 1));
      labels.push_back(static_cast<int>(label));
    }
    return labels;
  }

 private:
  std::string_view text_;
  const std::vector<Tensor>& operands_;
};

std::string name_of(int label) {
  return label < first_unnamed ? std::string(1, letters[label]) : "an axis of \"...\"";
}

}  // namespace

LabelSet set_of(const Labels& labels) {
  LabelSet set = 0;
  for (const int label : labels) set |= LabelSet{1} << label;
  return set;
}

Equation::Equation(std::string_view text, const std::vector<Tensor>& operands) {
  const Parser parser(text, operands);
  std::string compact(text);
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  const std::string_view left = std::string_view(compact).substr(0, arrow);
  const auto terms = std::ranges::count(left, ',') + 1;
  parser.require<Error>(terms == std::ssize(operands), "there are {} terms for {} operands", terms,
                        operands.size());

  sizes.fill(1);
  std::array<int, 64> uses{};
  int64_t most_unnamed = 0;
  for (size_t start = 0; const Tensor& t : operands) {
    const std::string_view term = left.substr(start, left.find(',', start) - start);
    start += term.size() + 1;
    const int64_t unnamed = t.ndim() - std::ssize(parser.labels_of(term, 0));
    parser.require<ShapeError>(unnamed <= unnamed_limit, "over {} axes have no letter", unnamed_limit);
    const Labels& labels = inputs.emplace_back(parser.labels_of(term, unnamed));
    parser.require<ShapeError>(std::ssize(labels) == t.ndim(), "{:?} does not name {} axes", term, t.ndim());
    most_unnamed = std::max(most_unnamed, unnamed);
    for (int64_t axis = 0; const int label : labels) {
      const int64_t size = t.shape(axis++),
                    in_operand = t.shape(std::ranges::find(labels, label) - labels.begin());
      const int64_t other = size != in_operand               ? in_operand
                            : size == 1 || sizes[label] == 1 ? size
                                                             : sizes[label];
      parser.require<ShapeError>(size == other, "{} has the sizes {} and {}", name_of(label), other, size);
      if (size != 1) sizes[label] = size;
      ++uses[label];
    }
  }

  if (arrow == std::string::npos) {
    output = parser.labels_of("...", most_unnamed);
    for (int label = 0; label < first_unnamed; ++label) {
      if (uses[label] == 1) output.push_back(label);
    }
    return;
  }
  output = parser.labels_of(std::string_view(compact).substr(arrow + 2), most_unnamed);
  for (const int label : output) {
    parser.require<Error>(uses[label] > 0, "the result's {} is in no operand", name_of(label));
    parser.require<Error>(std::ranges::count(output, label) == 1, "the result has {} twice", name_of(label));
  }
}

}  // namespace snug::contraction
