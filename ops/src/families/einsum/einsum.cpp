// einsum as views, sums and matrix products, whose gradients it has.

#include <snug/einsum.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>

#include <algorithm>

#include "einsum/order.h"

namespace snug::contraction {
namespace {

Labels among(Labels labels, LabelSet wanted) {
  std::erase_if(labels, [&](int label) { return (wanted >> label & 1) == 0; });
  return labels;
}

Labels joined(std::initializer_list<Labels> parts) {
  Labels all;
  for (const Labels& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

/// A tensor with a different label for each axis, and no axis of size 1.
struct Term {
  /// Its axes come in the order of memory, so that those which are merged for a product seldom need a copy.
  static Term of(const Tensor& t, const Labels& given) {
    Labels labels;
    Layout layout{.offset = t.layout().offset};
    for (const int64_t axis : t.layout().axes_by_stride()) {
      if (t.shape(axis) == 1) continue;
      if (const auto seen = std::ranges::find(labels, given[axis]); seen != labels.end()) {
        layout.strides[seen - labels.begin()] += t.strides()[axis];
        continue;
      }
      labels.push_back(given[axis]);
      layout.shape.push_back(t.shape(axis));
      layout.strides.push_back(t.strides()[axis]);
    }
    return {t.with_layout(layout), labels};
  }

  /// A view with those labels, of size 1 along any that it lacks.
  Tensor along(const Labels& wanted) const {
    Layout layout{.offset = tensor.layout().offset};
    for (const int label : wanted) {
      const auto axis = std::ranges::find(labels, label) - labels.begin();
      layout.shape.push_back(axis < tensor.ndim() ? tensor.shape(axis) : 1);
      layout.strides.push_back(axis < tensor.ndim() ? tensor.strides()[axis] : 0);
    }
    return tensor.with_layout(layout);
  }

  /// Summed over its other labels.
  Term keeping(LabelSet kept, DType dtype) const {
    std::vector<int64_t> axes;
    for (int64_t axis = 0; axis < tensor.ndim(); ++axis) {
      if ((kept >> labels[axis] & 1) == 0) axes.push_back(axis);
    }
    return axes.empty() ? *this : Term{sum(tensor.to(dtype), axes).to(dtype), among(labels, kept)};
  }

  Tensor tensor;
  Labels labels;
};

/// Each label that is not `kept` is in both.
Term contract(const Term& a, const Term& b, LabelSet kept, const LabelSizes& sizes,
              const MatmulOptions& options) {
  const LabelSet shared = set_of(a.labels) & set_of(b.labels);
  const Labels& of_larger = (a.tensor.size() >= b.tensor.size() ? a : b).labels;
  const Labels batch = among(of_larger, shared & kept), summed = among(of_larger, shared & ~kept);
  const Labels rows = among(a.labels, ~shared), columns = among(b.labels, ~shared);
  const Labels labels = joined({batch, rows, columns});
  if (summed.empty()) return {a.along(labels).to(options.dtype.value()) * b.along(labels), labels};

  const auto shape_of = [&](const Labels& of) {
    Shape shape;
    for (const int label : of) shape.push_back(sizes[label]);
    return shape;
  };
  const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    Shape shape = shape_of(batch);
    shape.insert(shape.end(), {element_count(shape_of(down)), element_count(shape_of(across))});
    return reshape(term.along(joined({batch, down, across})), shape);
  };
  return {reshape(matmul(matrices(a, rows, summed), matrices(b, summed, columns), options), shape_of(labels)),
          labels};
}

}  // namespace
}  // namespace snug::contraction

snug::Tensor snug::einsum(std::string_view equation, const std::vector<Tensor>& operands,
                          const MatmulOptions& options, CallSite /*site*/) {
  using namespace contraction;
  const Equation parsed(equation, operands);
  common_device(operands, "einsum");
  DType promoted = operands[0].dtype();
  for (const Tensor& t : operands) promoted = promote(promoted, t.dtype());
  const DType dtype = options.dtype.value_or(promoted);
  if (promote(promoted, dtype) != dtype)
    throw TypeError(fmt::format("einsum: {} cannot hold a product of {}", dtype, promoted));

  std::vector<Term> terms;
  for (size_t i = 0; i < operands.size(); ++i) terms.push_back(Term::of(operands[i], parsed.inputs[i]));
  const LabelSet output = set_of(parsed.output);
  const auto needed_beside = [&](size_t first, size_t second) {
    LabelSet needed = output;
    for (size_t i = 0; i < terms.size(); ++i)
      needed |= i == first || i == second ? 0 : set_of(terms[i].labels);
    return needed;
  };
  for (size_t i = 0; i < terms.size(); ++i) terms[i] = terms[i].keeping(needed_beside(i, i), dtype);

  while (terms.size() > 1) {
    std::vector<LabelSet> sets;
    for (const Term& term : terms) sets.push_back(set_of(term.labels));
    const auto [i, j] = first_pair(sets, output, parsed.sizes);
    // The term with the result's last axis gives the product's columns.
    const bool swaps = !parsed.output.empty() && ((sets[i] & ~sets[j]) >> parsed.output.back() & 1) != 0;
    terms[i] = contract(terms[swaps ? j : i], terms[swaps ? i : j], needed_beside(i, j), parsed.sizes,
                        {options.tf32, dtype});
    terms.erase(terms.begin() + static_cast<ptrdiff_t>(j));
  }
  return terms[0].along(parsed.output).to(dtype);
}
