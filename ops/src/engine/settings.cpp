#include <snug/settings.h>

#include <atomic>

namespace snug {
namespace {
std::atomic<bool> deterministic = false;
}

void set_deterministic(bool on) { deterministic = on; }
bool is_deterministic() { return deterministic; }

}  // namespace snug
