#pragma once

#include <cublasLt.h>

#include <vector>

#include "gemm/problem.h"

namespace snug::gemm {

/// One call of cublasLtMatmul, and the algorithms that the library's heuristic offers for it, likeliest
/// first. The target's GPU must be the current one.
class LtMatmul {
 public:
  /// `call` is the one of some BlasCalls.
  LtMatmul(Problem call, const Target& target, int most_algorithms);

  size_t algorithm_count() const { return algorithms_.size(); }
  /// All on which the list of algorithms and their speeds depend.
  const std::string& key() const { return key_; }

  /// With several batch axes, the operands are lists of addresses, and `written` is the first of the
  /// result's.
  void enqueue(size_t algorithm, const ByRole<void*>& operands, void* written, void* workspace,
               cudaStream_t stream) const;

 private:
  void check(cublasStatus_t status, std::string_view function) const;
  cublasLtMatmulDescOpaque_t describe_operation(const void* bias_address) const;
  cublasLtMatrixLayoutOpaque_t describe_matrix(Role role) const;
  cublasLtMatmulPreferenceOpaque_t describe_preference() const;
  /// Without a residual the library still wants a matrix C, which it does not read.
  Role addend() const { return call_.has(residual) ? residual : result; }

  Problem call_;
  size_t workspace_bytes_;
  int64_t result_bytes_;
  std::string key_;
  Device device_;
  cublasLtHandle_t handle_ = nullptr;
  std::vector<cublasLtMatmulAlgo_t> algorithms_;
};

}  // namespace snug::gemm
