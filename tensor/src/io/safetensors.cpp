// Finds the files of a checkpoint, and loads and saves their tensors.

#include <snug/io.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "io/safetensors_format.h"
#include "io/streaming.h"

namespace snug {
namespace {

namespace fs = std::filesystem;
using io::in_quotes;

struct Shard {
  explicit Shard(const std::string& path) : file(path), header(io::read_safetensors_header(file)) {}

  io::InputFile file;
  io::SafetensorsHeader header;
};

/// The index if there is one, since a single file beside it is left over from an earlier save.
fs::path checkpoint_in(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    if (std::string name = at->path().filename(); !name.starts_with('.')) names.insert(std::move(name));
  }
  if (error) io::throw_format_error(folder.string(), "cannot be read: " + error.message());

  constexpr std::array suffixes = {".safetensors.index.json", ".safetensors"};
  for (const std::string suffix : suffixes) {
    if (names.contains("model" + suffix)) return folder / ("model" + suffix);
  }
  for (const std::string suffix : suffixes) {
    std::vector<std::string> found;
    std::ranges::copy_if(names, std::back_inserter(found),
                         [&](auto& name) { return name.ends_with(suffix); });
    if (found.size() == 1) return folder / found[0];
    if (found.size() > 1) {
      io::throw_format_error(
          folder.string(), fmt::format("it has {} and {}, and no model{}. Name one file", in_quotes(found[0]),
                                       in_quotes(found[1]), suffixes[0]));
    }
  }
  io::throw_format_error(folder.string(), "it has no safetensors file");
}

/// Each shard keeps only the entries that the index gives it.
std::vector<Shard> open_shards(const fs::path& index) {
  std::map<std::string, std::set<std::string>> names_by_shard;
  for (const auto& [name, shard] : io::read_safetensors_index(io::InputFile(index))) {
    names_by_shard[shard].insert(name);
  }
  std::vector<Shard> shards;
  for (auto& assigned : names_by_shard) {
    Shard& shard = shards.emplace_back(index.parent_path() / assigned.first);
    std::set<std::string>& unseen = assigned.second;
    std::erase_if(shard.header.entries, [&](const auto& entry) { return unseen.erase(entry.name) == 0; });
    if (!unseen.empty()) {
      shard.file.fail(fmt::format("it lacks tensor {}, which {} puts there", in_quotes(*unseen.begin()),
                                  index.filename().string()));
    }
  }
  return shards;
}

std::vector<Shard> open_checkpoint(fs::path path) {
  std::error_code reported_on_opening;
  if (is_directory(path, reported_on_opening)) path = checkpoint_in(path);
  if (path.extension() == ".json") return open_shards(path);
  std::vector<Shard> whole;
  whole.emplace_back(path);
  return whole;
}

}  // namespace

TensorMap load_safetensors(const std::string& path, Device device, const LoadOptions& options,
                           CallSite /*site*/) {
  io::Streamer streamer("load_safetensors");
  if (options.float_dtype && !is_floating(*options.float_dtype)) {
    throw TypeError(fmt::format("load_safetensors: float_dtype is {}", *options.float_dtype));
  }

  // Everything is checked before the first byte of a tensor is read.
  std::vector<Shard> shards = open_checkpoint(path);
  for (auto& [file, header] : shards) {
    if (options.filter)
      std::erase_if(header.entries, [&](const auto& entry) { return !options.filter(entry.name); });
    for (const io::SafetensorsEntry& entry : header.entries) {
      if (entry.dtype) continue;
      file.fail(fmt::format("snug lacks the dtype {} of tensor {}. LoadOptions::filter can leave it out",
                            in_quotes(entry.dtype_name), in_quotes(entry.name)));
    }
  }

  TensorMap tensors;
  for (const auto& [file, header] : shards) {
    for (const io::SafetensorsEntry& entry : header.entries) {
      const DType stored = *entry.dtype;
      const DType dtype = is_floating(stored) ? options.float_dtype.value_or(stored) : stored;
      tensors[entry.name] =
          streamer.read(file, {{entry.shape, stored}, entry.begin}, dtype, device).set_name(entry.name);
    }
  }
  return tensors;
}

Metadata load_safetensors_metadata(const std::string& path) {
  Metadata metadata;
  for (Shard& shard : open_checkpoint(path)) metadata.merge(shard.header.metadata);
  return metadata;
}

void save_safetensors(const std::string& path, const TensorMap& tensors, const Metadata& metadata,
                      CallSite /*site*/) {
  io::Streamer streamer("save_safetensors");
  for (const auto& [name, tensor] : tensors) {
    const std::string action = fmt::format("saving tensor {} to {}", in_quotes(name), path);
    if (!tensor.defined()) throw Error(action + ": it is undefined");
    detail::Tracer::current().require_values(tensor, action);
  }
  // The widest elements go first, so that every tensor is aligned with no padding.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, {}, [](const auto& named) { return -itemsize(named.second.dtype()); });

  io::AtomicFile file(path);
  file.write(io::format_safetensors_header(path, ordered, metadata));
  for (const auto& named : ordered) streamer.write(file, named.second);
  file.commit();
}

}  // namespace snug
