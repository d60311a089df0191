#pragma once

#include <string>

namespace snug::detail {

/// An NVTX range until the end of the scope. It costs next to nothing unless a profiler is attached.
class ProfilerRange {
 public:
  explicit ProfilerRange(const char* name);
  explicit ProfilerRange(const std::string& name) : ProfilerRange(name.c_str()) {}
  ~ProfilerRange();
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
};

}  // namespace snug::detail
