#pragma once

#include <cudnn_graph.h>
#include <snug/error.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace snug::cudnn {

/// cuDNN understood the request, and has no kernel for it.
class Unsupported : public CudaError {
 public:
  using CudaError::CudaError;
};

/// Throws Unsupported, OutOfMemory or CudaError, with cuDNN's own account, unless the status is success.
void check(cudnnStatus_t status, std::string_view call);

/// The tag by which cuDNN knows a type of attribute.
template <class T>
consteval cudnnBackendAttributeType_t type_tag() {
  using std::is_same_v;
  if (is_same_v<T, int64_t>) return CUDNN_TYPE_INT64;
  if (is_same_v<T, bool>) return CUDNN_TYPE_BOOLEAN;
  if (is_same_v<T, char>) return CUDNN_TYPE_CHAR;
  if (is_same_v<T, float>) return CUDNN_TYPE_FLOAT;
  if (is_same_v<T, double>) return CUDNN_TYPE_DOUBLE;
  if (is_same_v<T, void*>) return CUDNN_TYPE_VOID_PTR;
  if (is_same_v<T, cudnnHandle_t>) return CUDNN_TYPE_HANDLE;
  if (is_same_v<T, cudnnDataType_t>) return CUDNN_TYPE_DATA_TYPE;
  if (is_same_v<T, cudnnPointwiseMode_t>) return CUDNN_TYPE_POINTWISE_MODE;
  if (is_same_v<T, cudnnReduceTensorOp_t>) return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE;
  if (is_same_v<T, cudnnConvolutionMode_t>) return CUDNN_TYPE_CONVOLUTION_MODE;
  if (is_same_v<T, cudnnBackendHeurMode_t>) return CUDNN_TYPE_HEUR_MODE;
  if (is_same_v<T, cudnnBackendNumericalNote_t>) return CUDNN_TYPE_NUMERICAL_NOTE;
  if (is_same_v<T, cudnnBackendBehaviorNote_t>) return CUDNN_TYPE_BEHAVIOR_NOTE;
  throw Error("no attribute has this type");
}

/// Anything in cuDNN's backend API: attributes are set, it is finalised, and then others can be read. Copies
/// share it, and it keeps alive the descriptors that it was given.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, const T& value) {
    return set_array(name, type_tag<T>(), 1, &value, sizeof value);
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<T>& values) {
    return set_array(name, type_tag<T>(), std::ssize(values), values.data(), values.size() * sizeof(T));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts);
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    return set(name, std::vector{part});
  }
  Descriptor& finalize();

  /// At most `capacity` values.
  template <class T>
  std::vector<T> get(cudnnBackendAttributeName_t name, int64_t capacity = 1) const {
    std::vector<T> values(capacity);
    values.resize(std::min(capacity, get_array(name, type_tag<T>(), capacity, values.data())));
    return values;
  }
  std::string get_text(cudnnBackendAttributeName_t name) const;
  std::vector<Descriptor> get_descriptors(cudnnBackendAttributeName_t name,
                                          cudnnBackendDescriptorType_t type) const;

  cudnnBackendDescriptor_t native() const { return state_->native; }
  /// The bytes of all that was set, in it and in its parts: equal for descriptors that mean the same.
  const std::string& contents() const { return state_->contents; }

 private:
  struct State {
    cudnnBackendDescriptorType_t type{};
    cudnnBackendDescriptor_t native = nullptr;
    std::vector<Descriptor> parts;
    std::string contents;
  };

  Descriptor& set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                        const void* values, size_t bytes);
  int64_t get_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t capacity,
                    void* values) const;

  std::shared_ptr<State> state_;
};

}  // namespace snug::cudnn
