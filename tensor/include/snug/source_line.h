#pragma once

#include <string>

namespace snug {

/// A line of the user's program, for errors and reports.
struct SourceLine {
  const char* file = "";
  int line = 0;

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

}  // namespace snug
