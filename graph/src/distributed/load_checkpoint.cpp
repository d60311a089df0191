#include <snug/safetensors_reader.h>
#include <snug/sharding.h>
#include <snug/views.h>

#include <algorithm>
#include <set>

#include "distributed/checkpoint_files.h"
#include "io/file.h"
#include "nn/checkpoint_format.h"
#include "nn/restore.h"

namespace snug {
namespace {

namespace fs = std::filesystem;
namespace checkpoint = detail::checkpoint;
using detail::ShardRange;

/// Reads this rank's elements of some tensors to the host, so that nothing changes until all ranks have
/// theirs.
class Loader {
 public:
  Loader(const std::string& path, detail::Shards& shards) : path_(path), shards_(shards), reader_(path) {
    for (const StoredTensor& t : reader_.tensors()) {
      if (!t.dtype)
        io::throw_format_error(path, fmt::format("snug lacks the dtype of its {}", io::in_quotes(t.name)));
      stored_[t.name] = {t.shape, *t.dtype};
    }
  }

  const Metadata& metadata() const { return reader_.metadata(); }

  /// Takes the file as the index of a sharded checkpoint, whose parts are in `parts`.
  void follow_index(const fs::path& parts, const Tensor& generator) {
    parts_ = parts;
    read_generator(generator);
    // Before any work that grows with the number of ranks.
    const io::InputFile of_the_last_rank(checkpoint::rank_file(parts, ranks_ - 1));
    for (auto& [name, spec] : std::exchange(stored_, {})) {
      const bool is_split = name.starts_with(checkpoint::sharded_prefix) && !spec.shape.empty();
      const std::string own_name = name.substr(is_split ? checkpoint::sharded_prefix.size() : 0);
      if (is_split) {
        spec.shape.erase(spec.shape.begin());
        split_.insert(own_name);
      }
      stored_[own_name] = spec;
    }
  }

  void read(const TensorMap& tensors) {
    nn::require_same_tensors(stored_, tensors, path_);
    std::map<int64_t, std::vector<Piece>> by_rank;
    for (const auto& [name, t] : tensors) {
      const Tensor own = checkpoint::own_elements(t, shards_);
      const Tensor target = own.defined() ? own : t;
      const int64_t first = own.defined() ? shards_.range(t.size()).first : 0;
      const Tensor values = empty({target.size()}, t.dtype(), Device::cpu());
      writes_.emplace_back(target, reshape(values, target.shape()));
      if (split_.contains(name)) {
        find_pieces(name, t.size(), first, values, by_rank);
      } else {
        reader_.read_elements(name, first, values);
      }
    }
    for (const auto& [rank, pieces] : by_rank) read_pieces(checkpoint::rank_file(parts_, rank), pieces);
  }

  void write(const Sharding& sharding) const {
    for (const auto& [target, values] : writes_) {
      const auto assign = [&target = target](const Tensor& source) { target.assign(source); };
      if (!detail::is_sharded(*target.storage())) {
        assign(values);
      } else {
        // Not as an input: all ranks have read the same.
        sharding.wrap([&, uploaded = values.to(target.device())] { assign(uploaded); })();
      }
    }
  }

 private:
  /// What one saved rank has of the elements that this rank wants.
  struct Piece {
    std::string name;
    int64_t saved_count;
    int64_t first;
    Tensor values;
  };

  void find_pieces(const std::string& name, int64_t elements, int64_t first, const Tensor& values,
                   std::map<int64_t, std::vector<Piece>>& by_rank) const {
    const int64_t end = first + values.size();
    for (int64_t next = first; next < end;) {
      const auto rank = static_cast<int>(next / ShardRange::of(elements, 0, ranks_).capacity);
      const ShardRange saved = ShardRange::of(elements, rank, ranks_);
      const int64_t stop = std::min(end, saved.first + saved.count);
      by_rank[rank].push_back(
          {name, saved.count, next - saved.first, slice(values, 0, next - first, stop - first)});
      next = stop;
    }
  }

  void read_pieces(const std::string& file, const std::vector<Piece>& pieces) const {
    SafetensorsReader reader(file);
    std::map<std::string, const StoredTensor*> found;
    for (const StoredTensor& t : reader.tensors()) found[t.name] = &t;
    for (const Piece& piece : pieces) {
      const StoredTensor* t = found[piece.name];
      const Spec expected{{piece.saved_count}, stored_.at(piece.name).dtype};
      if (t == nullptr || t->shape != expected.shape || t->dtype != expected.dtype)
        io::throw_format_error(file,
                               fmt::format("it lacks the {} that is its part of '{}'", expected, piece.name));
      reader.read_elements(piece.name, piece.first, piece.values);
    }
  }

  void read_generator(const Tensor& generator) {
    const auto entry = stored_.extract(checkpoint::generators_name);
    const Shape shape = entry ? entry.mapped().shape : Shape();
    if (shape.size() != 2 || shape[0] < 1 || shape[0] > INT32_MAX || shape[1] != 2 ||
        entry.mapped().dtype != i64)
      io::throw_format_error(path_, "it lacks the generators of its ranks");
    ranks_ = static_cast<int>(shape[0]);
    const Tensor all = empty(shape, i64, Device::cpu());
    reader_.read(checkpoint::generators_name, all);

    const int rank = shards_.world().rank();
    std::vector<int64_t> state = select(all, 0, rank % ranks_).to_vector<int64_t>();
    // If the ranks had seeds of their own, a new rank must not repeat an old one's numbers.
    const std::vector<int64_t> seeds = select(all, 1, 0).to_vector<int64_t>();
    if (std::ranges::count(seeds, seeds[0]) != ranks_) state[0] ^= int64_t{rank / ranks_} << 40;
    writes_.emplace_back(generator, from_vector(state, Device::cpu()));
  }

  std::string path_;
  detail::Shards& shards_;
  SafetensorsReader reader_;
  std::map<std::string, Spec> stored_;
  /// The stored tensors that are in `parts_`, split among `ranks_`.
  std::set<std::string> split_;
  fs::path parts_;
  int ranks_ = 1;
  std::vector<std::pair<Tensor, Tensor>> writes_;
};

}  // namespace

Metadata Sharding::load_checkpoint(const std::string& path, const optim::Optimizer& optimizer,
                                   const TensorMap& extra) const {
  std::optional<Loader> loader;
  Metadata metadata;
  world().together([&] {
    TensorMap contents = optim::checkpoint_contents(optimizer, extra);
    const fs::path index = fs::path(path) / checkpoint::index_name;
    std::error_code reported_on_opening;
    const bool has_index = exists(index, reported_on_opening);
    metadata = loader.emplace(has_index ? index.string() : path, *shards_).metadata();
    if (optim::take_version(metadata, path) == optim::sharded_version) {
      const auto number = checkpoint::parts_number(metadata[checkpoint::parts_key]);
      if (!number) io::throw_format_error(path, "it does not say where its parts are");
      metadata.erase(checkpoint::parts_key);
      loader->follow_index(
          checkpoint::parts_folder(has_index ? fs::path(path) : fs::path(path).parent_path(), *number),
          contents.extract(optim::generator_name).mapped());
    }
    loader->read(contents);
  });
  loader->write(*this);
  return metadata;
}

void Sharding::load(const std::string& path, const nn::Parameters& parameters) const {
  std::optional<Loader> loader;
  world().together([&] { loader.emplace(path, *shards_).read(parameters.state_dict()); });
  loader->write(*this);
}

}  // namespace snug
