#pragma once

#include <string>
#include <string_view>

namespace snug {

/// A line of the user's program, for errors and reports.
struct SourceLine {
  const char* file = "";
  int line = 0;
  /// The nn::Scope that was open, such as "layer3.conv2". The text lasts as long as the process.
  const char* scope = "";

  /// The user's line from which this thread last called snug.
  static SourceLine last_call();
  /// "model.cpp:12", or "an unknown line".
  std::string str() const;
};

/// As a defaulted argument, notes the caller's line for SourceLine::last_call. Calls from inside snug are not
/// noted. It uses the builtins behind std::source_location, which Clang has only from version 16.
struct CallSite {
  CallSite(const char* file = __builtin_FILE(),  // NOLINT(google-explicit-constructor)
           int line = __builtin_LINE());

  /// Notes it again: the call's other arguments may have been computed after this one, on other lines.
  void note() const;

 private:
  SourceLine line_;
};

namespace nn {

/// Names the ops that this thread calls while it lives, and their gradients, in plans and profiles. Inside
/// "layer3", both "conv2" and "layer3.conv2" open "layer3.conv2".
class Scope {
 public:
  [[nodiscard]] explicit Scope(std::string_view name);
  /// Goes back to the line and the scope of an earlier call, to do more work on its behalf.
  [[nodiscard]] explicit Scope(const SourceLine& earlier);
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  SourceLine outer_ = SourceLine::last_call();
};

}  // namespace nn

}  // namespace snug
