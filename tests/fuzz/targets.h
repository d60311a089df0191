#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace snug::test {

struct FuzzTarget {
  /// Gives a parser any bytes, and returns whether it took them. It throws only for a fault: an exception of
  /// the wrong kind, or a result that breaks the parser's promise.
  std::function<bool(const std::string&)> run;
  /// Inputs that it takes.
  std::vector<std::string> seeds;
};

/// One for each parser, by name.
const std::map<std::string, FuzzTarget>& fuzz_targets();

}  // namespace snug::test
