#include "io/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <snug/error.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <filesystem>
#include <random>

namespace snug::io {
namespace {

static_assert(std::endian::native == std::endian::little, "integers and tensors are read as they lie");

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

void throw_format_error(std::string_view path, std::string_view problem) {
  throw FormatError(fmt::format("{}: {}", path, problem));
}

std::string in_quotes(std::string_view text) {
  constexpr size_t longest = 200;
  std::string shown(text.substr(0, longest));
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < ' '; }, '?');
  return fmt::format("'{}{}'", shown, text.size() > longest ? "..." : "");
}

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

// O_NONBLOCK, or opening a pipe would wait for its writer.
InputFile::InputFile(std::string path)
    : path_(std::move(path)), file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (!file_.is_open() || fstat(file_.number(), &status) != 0) fail("cannot be read: " + last_error());
  if (!S_ISREG(status.st_mode)) fail("is not a regular file");
  size_ = status.st_size;
}

void InputFile::read(int64_t offset, int64_t bytes, void* to) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pread(file_.number(), static_cast<char*>(to) + done, bytes - done, offset + done);
    if (count == 0) fail(fmt::format("is cut short: it ends before byte {}", offset + bytes));
    if (count < 0 && errno != EINTR) fail("cannot be read: " + last_error());
    done += std::max<ssize_t>(count, 0);
  }
}

std::string InputFile::read(int64_t offset, int64_t bytes) const {
  std::string text(bytes, '\0');
  read(offset, bytes, text.data());
  return text;
}

uint64_t InputFile::read_integer(int64_t offset, int64_t bytes) const {
  uint64_t value = 0;
  read(offset, bytes, &value);
  return value;
}

void InputFile::fail_as_other_format(std::string_view format, std::string_view evidence) const {
  const std::string start = read(0, std::min<int64_t>(size_, 32));
  if (start.empty()) evidence = "it is empty";
  if (start.starts_with("version https://git-lfs")) evidence = "it is a Git LFS pointer; run `git lfs pull`";
  if (start.starts_with("PK\3\4")) evidence = "it is a zip archive, such as an .npz or a PyTorch pickle";
  if (start.starts_with("\x93NUMPY")) evidence = "it is an .npy file";
  if (start.starts_with("GGUF")) evidence = "it is a GGUF file";
  fail(fmt::format("is not {}: {}", format, evidence));
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  // A link is followed, as by any other write.
  std::error_code error;
  const auto target = std::filesystem::weakly_canonical(std::filesystem::current_path(error) / path_, error);
  if (error) throw_format_error(path_, "cannot be written: " + error.message());
  struct stat old {};
  const bool replaces = stat(target.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) throw_format_error(path_, "is not a regular file");

  name_ = target.filename();
  std::random_device entropy;
  partial_name_ = fmt::format(".snug-{:08x}{:08x}.partial", entropy(), entropy());
  folder_ = Descriptor(open(target.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  require(folder_.is_open());

  // A file with no name vanishes even if the process is killed. Not every file system has them.
  const mode_t permissions = replaces ? old.st_mode & ACCESSPERMS : DEFFILEMODE;
  if (access("/proc/self/fd", X_OK) == 0) {
    file_ = Descriptor(openat(folder_.number(), ".", O_WRONLY | O_CLOEXEC | O_TMPFILE, permissions));
  }
  if (!file_.is_open()) {
    file_ = Descriptor(openat(folder_.number(), partial_name_.c_str(),
                              O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, permissions));
    require(file_.is_open());
    has_partial_name_ = true;
  }
  // Undoes the umask. It fails only where there are no permissions to keep.
  if (replaces) fchmod(file_.number(), permissions);
}

AtomicFile::~AtomicFile() {
  if (has_partial_name_) unlinkat(folder_.number(), partial_name_.c_str(), 0);
}

void AtomicFile::require(bool succeeded) const {
  if (!succeeded) throw_format_error(path_, "cannot be written: " + last_error());
}

void AtomicFile::write(const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = ::write(file_.number(), static_cast<const char*>(data) + done, bytes - done);
    require(count >= 0 || errno == EINTR);
    done += std::max<ssize_t>(count, 0);
  }
}

void AtomicFile::commit() {
  require(fsync(file_.number()) == 0);
  if (!has_partial_name_) {
    const std::string unnamed = fmt::format("/proc/self/fd/{}", file_.number());
    require(linkat(AT_FDCWD, unnamed.c_str(), folder_.number(), partial_name_.c_str(), AT_SYMLINK_FOLLOW) ==
            0);
    has_partial_name_ = true;
  }
  require(renameat(folder_.number(), partial_name_.c_str(), folder_.number(), name_.c_str()) == 0);
  has_partial_name_ = false;
  // The new name is durable only once its folder is. Some file systems cannot be asked.
  require(fsync(folder_.number()) == 0 || errno == EINVAL);
}

}  // namespace snug::io
