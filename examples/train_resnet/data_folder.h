#pragma once

#include <string>
#include <vector>

namespace example {

/// Where a data set has its folders of classes.
struct DataFolder {
  /// `folder` has the classes, or else splits such as train/ and val/. `validation` names another folder, or
  /// is "none" or empty. Throws snug::FormatError if there are fewer than two classes.
  static DataFolder find(const std::string& folder, const std::string& validation);

  /// Throws snug::Error if what is written to `out` would be read as data.
  void require_outside(const std::string& out) const;

  std::string training;
  /// Empty if there is none.
  std::string validation;
  std::vector<std::string> classes;
};

}  // namespace example
