#pragma once

#include <snug/io.h>

#include <functional>
#include <string>
#include <vector>

// Layers, with the names, layouts and initial values that PyTorch gives them. A layer is a plain struct of
// tensors, made on the default device, which it also adds to a model's Parameters:
//
//   struct Mlp {
//     nn::Parameters parameters;
//     nn::Linear up{parameters, "up", 784, 256}, down{parameters, "down", 256, 10};
//     Tensor operator()(const Tensor& x) const { return down(relu(up(x))); }
//   };
//
// A layer's result has the dtype of its input, whatever that of its weights. So a bf16 input is all that it
// takes to compute in bf16 over f32 weights. It runs in a Scope of its name.

namespace snug::nn {

struct PartialLoadOptions {
  /// What the file's names have before the model's, such as "encoder.".
  std::string prefix;
  /// Picks the tensors to load, by their names in the model. By default, all that the file has.
  std::function<bool(const std::string&)> filter;
};

/// What a partial load left out. Each list is sorted.
struct LoadReport {
  /// The model's tensors that kept their values.
  std::vector<std::string> missing;
  /// The file's tensors that were not used, by their names there.
  std::vector<std::string> unexpected;
};

/// The tensors that a model learns, and its buffers, by name. Copies share the tensors.
class Parameters {
 public:
  Parameters() = default;
  explicit Parameters(const TensorMap& named);

  /// Returns `tensor`. Throws TypeError unless it is of floats, and Error if the name is taken or it overlaps
  /// another: a weight that layers share is added once.
  Tensor add(const std::string& name, const Tensor& tensor);
  /// The same for a tensor of any dtype that is saved and loaded but not learnt, such as a running mean.
  Tensor add_buffer(const std::string& name, const Tensor& tensor);

  /// Those that are learnt.
  const TensorMap& named() const { return named_; }
  const TensorMap& buffers() const { return buffers_; }
  /// Both together, which is what a file holds.
  TensorMap state_dict() const;
  /// Those that are learnt, in the order of their names, which is also the order in which an optimiser takes
  /// gradients.
  std::vector<Tensor> tensors() const;
  /// The number of elements in all of them.
  int64_t size() const;

  void save(const std::string& path) const;
  /// Overwrites the values from what `load_safetensors` reads, so captured steps see them too. Throws
  /// FormatError, and changes nothing, if the names or the shapes differ.
  void load(const std::string& path) const;
  /// The same for the names that both have. It reads only those, and still throws if a shape differs.
  LoadReport load_partial(const std::string& path, const PartialLoadOptions& options = {}) const;

 private:
  void require_new(const std::string& name, const Tensor& tensor) const;

  TensorMap named_;
  TensorMap buffers_;
};

/// `x * transpose(weight) + bias`, for a weight of (outputs, inputs). An i8 weight is read as it is.
Tensor linear(const Arg& x, const Tensor& weight, const Tensor& bias = {});

/// Sets each element to zero with a probability, and scales the others so that the mean stays. The
/// probability is rounded to a multiple of 2^-16, or of 2^-32 if it is within 2^-7 of 0 or 1.
Tensor dropout(const Arg& x, double probability);

/// The `size / 2` angles, in f32, by which a rotary embedding turns from one position to the next.
Tensor rotary_frequencies(int64_t size, double base = 10'000, Device device = default_device());
/// Turns each pair of elements (i, i + size / 2) of the last axis by `position * frequencies[i]`, as Llama
/// does. `positions` is broadcast to the other axes of `x`.
Tensor rotary_embedding(const Arg& x, const Tensor& positions, const Tensor& frequencies);

struct LinearOptions {
  bool bias = true;
  DType dtype = f32;
};

struct Linear {
  Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
         const LinearOptions& options = {});
  Tensor operator()(const Arg& x) const;

  Tensor weight;
  Tensor bias;
  std::string scope;
};

struct Embedding {
  Embedding(Parameters& parameters, const std::string& name, int64_t count, int64_t width, DType dtype = f32);
  /// A row of the weight for each id.
  Tensor operator()(const Arg& ids) const;

  Tensor weight;
  std::string scope;
};

struct NormOptions {
  double eps = 1e-5;
  DType dtype = f32;
};

struct LayerNorm {
  LayerNorm(Parameters& parameters, const std::string& name, int64_t width, const NormOptions& options = {});
  Tensor operator()(const Arg& x) const;

  Tensor weight;
  Tensor bias;
  double eps;
  std::string scope;
};

struct RMSNorm {
  RMSNorm(Parameters& parameters, const std::string& name, int64_t width, const NormOptions& options = {});
  Tensor operator()(const Arg& x) const;

  Tensor weight;
  double eps;
  std::string scope;
};

}  // namespace snug::nn
