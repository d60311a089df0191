#include <snug/debug.h>

namespace snug {

void debug_print(const Arg& t) { debug_print(SourceLine::last_call().str(), t); }

}  // namespace snug
