#pragma once

#include <functional>

#include "cudnn/graph.h"

namespace snug::cudnn {

/// A launch by the engine that cuDNN ranks first among those that fit in the target's workspace and have none
/// of the `refused` traits. Null if there is none, or if cuDNN does not work here, which is reported once.
/// Equal graphs share a plan, which is also kept on disk, as making one may compile kernels for seconds.
std::unique_ptr<Launch> prepare(const std::function<Graph()>& describe,
                                const std::vector<cudnnBackendNumericalNote_t>& refused,
                                const Target& target);

/// The engines to time against that one: up to `count` of them, from place `first` in cuDNN's ranking of
/// those that also repeat bit for bit and need no compiling. Each is kept on disk if it is asked for alone.
std::vector<std::unique_ptr<Launch>> prepare_precompiled(
    const std::function<Graph()>& describe, const std::vector<cudnnBackendNumericalNote_t>& refused,
    const Target& target, size_t first, size_t count);

/// The library's version and the card, on which a plan depends.
std::string platform(const Target& target);

}  // namespace snug::cudnn
