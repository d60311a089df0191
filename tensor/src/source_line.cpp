#include <fmt/core.h>
#include <snug/source_line.h>

#include <string_view>

namespace snug {
namespace {
thread_local SourceLine last;
}

CallSite::CallSite(const char* file, int line) {
  // The build gives the library's own files this prefix.
  if (!std::string_view(file).starts_with("@snug")) last = {file, line};
}

SourceLine SourceLine::last_call() { return last; }

std::string SourceLine::str() const {
  return line == 0 ? "an unknown line" : fmt::format("{}:{}", file, line);
}

}  // namespace snug
