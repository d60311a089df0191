#pragma once

namespace snug {

/// Makes the ops that are called or captured from now on, in all threads, give the same bits in every run on
/// one kind of card: no atomic additions of floats, and no algorithm chosen by timing. It costs some speed.
void set_deterministic(bool on);
bool is_deterministic();

}  // namespace snug
