#include "cudnn/descriptor.h"

#include <fmt/format.h>

#include <array>
#include <cstdio>

namespace snug::cudnn {
namespace {

std::vector<cudnnBackendDescriptor_t> natives(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> result;
  result.reserve(descriptors.size());
  for (const Descriptor& descriptor : descriptors) result.push_back(descriptor.native());
  return result;
}

/// For a call on an attribute, or a type of descriptor, that cudnn_graph.h lists under `number`.
void check(cudnnStatus_t status, std::string_view call, int number) {
  if (status != CUDNN_STATUS_SUCCESS) cudnn::check(status, fmt::format("{}({})", call, number));
}

}  // namespace

void check(cudnnStatus_t status, std::string_view call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 2048> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size());
  const std::string message = fmt::format("{} failed in cuDNN {} with {}: {}", call, cudnnGetVersion(),
                                          cudnnGetErrorString(status), reason.data());
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) throw Unsupported(message);
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) throw OutOfMemory(message, 1, 0);
  throw CudaError(message);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type)
    : state_(new State{.type = type}, [](const State* state) {
        if (state->native != nullptr &&
            cudnnBackendDestroyDescriptor(state->native) != CUDNN_STATUS_SUCCESS) {
          std::fputs("snug: cudnnBackendDestroyDescriptor failed\n", stderr);
        }
        delete state;
      }) {
  check(cudnnBackendCreateDescriptor(type, &state_->native), "cudnnBackendCreateDescriptor", type);
}

Descriptor& Descriptor::set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                  int64_t count, const void* values, size_t bytes) {
  check(cudnnBackendSetAttribute(native(), name, type, count, values), "cudnnBackendSetAttribute", name);
  state_->contents += fmt::format("{}*{}=", static_cast<int>(name), count);
  state_->contents.append(static_cast<const char*>(values), bytes);
  return *this;
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts) {
  set_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(parts), natives(parts).data(), 0);
  for (const Descriptor& part : parts) {
    state_->parts.push_back(part);
    state_->contents += '(' + part.contents() + ')';
  }
  return *this;
}

Descriptor& Descriptor::finalize() {
  check(cudnnBackendFinalize(native()), "cudnnBackendFinalize", state_->type);
  return *this;
}

int64_t Descriptor::get_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                              int64_t capacity, void* values) const {
  int64_t count = 0;
  check(cudnnBackendGetAttribute(native(), name, type, capacity, &count, values), "cudnnBackendGetAttribute",
        name);
  return count;
}

std::string Descriptor::get_text(cudnnBackendAttributeName_t name) const {
  const std::vector<char> text = get<char>(name, get_array(name, CUDNN_TYPE_CHAR, 0, nullptr));
  return {text.begin(), text.end()};
}

std::vector<Descriptor> Descriptor::get_descriptors(cudnnBackendAttributeName_t name,
                                                    cudnnBackendDescriptorType_t type) const {
  // The caller makes them, and cuDNN fills them in.
  const int64_t capacity = get_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  std::vector<Descriptor> result;
  for (int64_t i = 0; i < capacity; ++i) result.emplace_back(type).state_->parts.push_back(*this);
  if (capacity == 0) return result;
  const int64_t count = get_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, capacity, natives(result).data());
  result.erase(result.begin() + std::min(count, capacity), result.end());
  return result;
}

}  // namespace snug::cudnn
