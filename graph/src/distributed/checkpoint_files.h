#pragma once

#include <filesystem>
#include <string>

#include "distributed/shards.h"

// A sharded checkpoint is a folder:
//
//   checkpoint.safetensors          the tensors that are whole, each rank's generator, and for each sharded
//                                   tensor an empty one of its dtype, with the shape (0, ...its shape)
//   parts-N/rank-R.safetensors      rank R's elements of each sharded tensor, flat and with no padding
//
// The first names N, and is replaced last. So a save that is cut short leaves the one before it whole.

namespace snug::detail::checkpoint {

inline constexpr const char* index_name = "checkpoint.safetensors";
inline constexpr const char* parts_key = "snug.parts";
inline constexpr const char* generators_name = "generators";
inline constexpr std::string_view sharded_prefix = "sharded.";
inline constexpr std::string_view parts_prefix = "parts-";

inline std::filesystem::path parts_folder(const std::filesystem::path& folder, int64_t number) {
  return folder / fmt::format("{}{}", parts_prefix, number);
}

inline std::string rank_file(const std::filesystem::path& parts, int64_t rank) {
  return parts / fmt::format("rank-{}.safetensors", rank);
}

/// Nothing unless `text` is a few digits.
inline std::optional<int64_t> parts_number(const std::string& text) {
  if (text.empty() || text.size() > 15 || text.find_first_not_of("0123456789") != std::string::npos)
    return {};
  return std::stoll(text);
}

/// This rank's elements of `t` in row-major order, or an undefined tensor if it is not split in that order.
inline Tensor own_elements(const Tensor& t, Shards& shards) {
  if (!is_sharded(*t.storage()) || !t.is_contiguous() || !covers_storage(t)) return {};
  const Tensor& shard = shards.shard_of(t);
  return shard.dtype() == t.dtype() ? shard.with_layout(Layout::contiguous({shards.range(t.size()).count}))
                                    : Tensor();
}

}  // namespace snug::detail::checkpoint
