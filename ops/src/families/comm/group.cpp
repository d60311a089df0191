// How ranks tell each other of their plans and their failures: as text, through the same collectives that
// carry tensors.

#include "comm/group.h"

#include <algorithm>
#include <sstream>

#include "comm/collective_op.h"
#include "core/tracer.h"

namespace snug::comm {
namespace {

/// The first character of a report.
enum Outcome : char { success = '+', out_of_memory = 'M', bad_file = 'F', other_error = 'E' };

std::string report_of(const std::exception_ptr& error) {
  const auto report = [](Outcome outcome, const char* what, int64_t needed = 0, int64_t limit = 0) {
    return fmt::format("{}{} {}\n{}", static_cast<char>(outcome), needed, limit, what);
  };
  try {
    std::rethrow_exception(error);
  } catch (const OutOfMemory& e) {
    return report(out_of_memory, e.what(), e.needed(), e.limit());
  } catch (const FormatError& e) {
    return report(bad_file, e.what());
  } catch (const std::exception& e) {
    return report(other_error, e.what());
  } catch (...) {
    return report(other_error, "it threw what is not a std::exception");
  }
}

bool has_failed(const std::string& report) { return !report.starts_with(success); }

}  // namespace

Transport& Group::transport() const {
  if (!transport_) throw Error("a World::meta is only for plans; World::join gives one that can communicate");
  return *transport_;
}

std::vector<std::string> Group::gather_texts(std::string text) {
  try {
    // Otherwise the reads below would throw it, with the exchange half done.
    synchronize(device_);
  } catch (const IndexError&) {
    text = report_of(std::current_exception());
  }
  const detail::TracerScope outside_any_step(detail::Tracer::eager());
  const auto from_all = [&](const Tensor& own) {
    Tensor all = empty({size(), own.size()}, own.dtype(), device_);
    run_collective(shared_from_this(), {Collective::Kind::all_gather}, own, all);
    return all;
  };
  const auto lengths = from_all(from_vector<int64_t>({std::ssize(text)}, {1}, device_)).to_vector<int64_t>();
  const int64_t longest = std::ranges::max(lengths);
  std::vector<uint8_t> padded(text.begin(), text.end());
  padded.resize(longest);
  const auto bytes = from_all(from_vector(padded, device_)).to_vector<uint8_t>();

  std::vector<std::string> texts;
  for (auto next = bytes.begin(); const int64_t length : lengths) {
    texts.emplace_back(next, next + length);
    next += longest;
  }
  return texts;
}

void Group::throw_failure(const std::vector<std::string>& reports) const {
  const auto first = std::ranges::find_if(reports, has_failed);
  if (first == reports.end()) return;
  int64_t needed = 0;
  int64_t limit = 0;
  std::istringstream(first->substr(1)) >> needed >> limit;
  const auto others = std::ranges::count_if(reports, has_failed) - 1;
  const std::string message = fmt::format("rank {} of {}{}: {}", first - reports.begin(), size(),
                                          others > 0 ? fmt::format(" (and {} more)", others) : "",
                                          first->substr(first->find('\n') + 1));
  if (first->starts_with(out_of_memory)) throw OutOfMemory(message, needed, limit);
  if (first->starts_with(bad_file)) throw FormatError(message);
  throw RankError(message);
}

std::vector<std::string> Group::exchange(const std::string& text) {
  if (!is_connected()) return {text};
  std::vector<std::string> reports = gather_texts(static_cast<char>(success) + text);
  throw_failure(reports);
  for (std::string& report : reports) report.erase(0, 1);
  return reports;
}

void Group::fail(const std::exception_ptr& error) {
  if (is_connected()) throw_failure(gather_texts(report_of(error)));
  std::rethrow_exception(error);
}

}  // namespace snug::comm
