#pragma once

#include "conv/epilogue.h"
#include "cudnn/graph.h"

namespace snug::conv {

/// For `images` of the batch, with the operands numbered as the node's are.
cudnn::Graph graph_for(const Problem& problem, int64_t images, const LibraryEpilogue& epilogue = {});

/// Those of engines that are not exact enough.
std::vector<cudnnBackendNumericalNote_t> refused_traits(const Problem& problem);

}  // namespace snug::conv
