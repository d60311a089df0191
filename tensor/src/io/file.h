#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

// Everything here throws FormatError, naming the file.

namespace snug::io {

[[noreturn]] void throw_format_error(std::string_view path, std::string_view problem);

/// `text` in quotes for a message: cut short, and without control characters.
std::string in_quotes(std::string_view text);

/// Closes a file descriptor at the end of its scope.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  ~Descriptor();
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_;
};

/// A regular file, open for reading.
class InputFile {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  void read(int64_t offset, int64_t bytes, void* to) const;
  std::string read(int64_t offset, int64_t bytes) const;
  /// The unsigned little-endian integer of up to 8 bytes at `offset`.
  uint64_t read_integer(int64_t offset, int64_t bytes) const;

  [[noreturn]] void fail(std::string_view problem) const { throw_format_error(path_, problem); }
  /// For a file that is not of `format`. It says what the file is instead, if that is a common mistake.
  [[noreturn]] void fail_as_other_format(std::string_view format, std::string_view evidence) const;

 private:
  std::string path_;
  Descriptor file_;
  int64_t size_ = 0;
};

/// New contents for a path, which take its place at `commit`, all at once. Without that, nothing changes.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(const void* data, int64_t bytes);
  void write(std::string_view text) { write(text.data(), std::ssize(text)); }
  /// On return the file survives a loss of power.
  void commit();

 private:
  void require(bool succeeded) const;

  std::string path_;
  Descriptor folder_;
  Descriptor file_;
  std::string name_;
  std::string partial_name_;
  bool has_partial_name_ = false;
};

}  // namespace snug::io
