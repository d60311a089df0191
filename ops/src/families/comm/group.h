#pragma once

#include <exception>
#include <string>
#include <vector>

#include "comm/transport.h"

namespace snug::comm {

/// What the copies of a World share.
class Group : public std::enable_shared_from_this<Group> {
 public:
  /// `transport` is null if the rank is alone or only planned for.
  Group(Membership member, Device device, std::unique_ptr<Transport> transport)
      : member_(member), device_(device), transport_(std::move(transport)) {}

  int rank() const { return member_.rank; }
  int size() const { return member_.size; }
  Device device() const { return device_; }

  /// Whether there are other processes to talk to.
  bool is_connected() const { return transport_ != nullptr; }
  /// Throws Error if there are none.
  Transport& transport() const;

  /// Every rank's text, once all have called this or `fail`. If one called `fail`, throws what that throws.
  std::vector<std::string> exchange(const std::string& text);
  /// Takes this rank's turn in an exchange with an error. All ranks throw that of the first which failed.
  [[noreturn]] void fail(const std::exception_ptr& error);

 private:
  std::vector<std::string> gather_texts(std::string text);
  /// Throws the first failure among `reports`, if there is one.
  void throw_failure(const std::vector<std::string>& reports) const;

  Membership member_;
  Device device_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace snug::comm
