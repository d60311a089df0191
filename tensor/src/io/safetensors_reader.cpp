// Finds the files of a checkpoint, and reads their tensors.

#include <snug/safetensors_reader.h>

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
    std::set<std::string>& unseen = assigned.second;
    try {
      shards.emplace_back(index.parent_path() / assigned.first);
    } catch (const FormatError& error) {
      throw FormatError(fmt::format("{} ({} puts tensor {} there)", error.what(), index.filename().string(),
                                    in_quotes(*unseen.begin())));
    }
    Shard& shard = shards.back();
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

struct SafetensorsReader::State {
  struct Place {
    const io::InputFile* file;
    const io::SafetensorsEntry* entry;
  };

  std::pair<const io::InputFile&, io::StoredArray> find(const std::string& name) const {
    const auto found = places.find(name);
    if (found == places.end()) io::throw_format_error(path, "it lacks tensor " + in_quotes(name));
    const auto [file, entry] = found->second;
    if (!entry->dtype) {
      file->fail(
          fmt::format("snug lacks the dtype {} of tensor {}", in_quotes(entry->dtype_name), in_quotes(name)));
    }
    return {*file, {{entry->shape, *entry->dtype}, entry->begin}};
  }

  std::string path;
  std::vector<Shard> shards;
  io::Streamer streamer;
  std::vector<StoredTensor> tensors;
  std::map<std::string, Place> places;
  Metadata metadata;
};

SafetensorsReader::SafetensorsReader(const std::string& path, std::function<void(int64_t)> on_read)
    : state_(new State{path, open_checkpoint(path), io::Streamer(std::move(on_read))}) {
  for (auto& [file, header] : state_->shards) {
    state_->metadata.merge(header.metadata);
    for (const io::SafetensorsEntry& entry : header.entries) {
      state_->places[entry.name] = {&file, &entry};
      state_->tensors.push_back(entry);
    }
  }
}

SafetensorsReader::~SafetensorsReader() = default;

const std::vector<StoredTensor>& SafetensorsReader::tensors() const { return state_->tensors; }

const Metadata& SafetensorsReader::metadata() const { return state_->metadata; }

void SafetensorsReader::read(const std::string& name, const Tensor& target, CallSite /*site*/) {
  const io::Untraced untraced("reading a checkpoint");
  const auto [file, array] = state_->find(name);
  if (target.shape() != array.spec.shape) {
    file.fail(fmt::format("tensor {} is {}, and cannot be read into the shape {}", in_quotes(name),
                          array.spec, format_shape(target.shape())));
  }
  state_->streamer.read(file, array, target);
}

void SafetensorsReader::read_elements(const std::string& name, int64_t first, const Tensor& target,
                                      CallSite /*site*/) {
  const io::Untraced untraced("reading a checkpoint");
  const auto [file, array] = state_->find(name);
  if (first < 0 || target.size() > element_count(array.spec.shape) - first) {
    file.fail(fmt::format("tensor {} is {}, and does not have {} elements from {} on", in_quotes(name),
                          array.spec, target.size(), first));
  }
  const DType dtype = array.spec.dtype;
  state_->streamer.read(file, {{target.shape(), dtype}, array.offset + first * itemsize(dtype)}, target);
}

void SafetensorsReader::read_slices(const std::string& name, int64_t axis, Device device,
                                    const std::function<void(const Tensor&, int64_t)>& visit,
                                    CallSite /*site*/) {
  const io::Untraced untraced("reading a checkpoint");
  const auto [file, array] = state_->find(name);
  axis = normalize_axis(axis, std::ssize(array.spec.shape), "read_slices");
  state_->streamer.read_slices(file, array, axis, device, visit);
}

}  // namespace snug
