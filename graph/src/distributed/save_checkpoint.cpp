#include <snug/random.h>
#include <snug/sharding.h>
#include <snug/views.h>

#include "comm/group.h"
#include "distributed/checkpoint_files.h"
#include "io/file.h"
#include "nn/checkpoint_format.h"

namespace snug {
namespace {

namespace fs = std::filesystem;
namespace checkpoint = detail::checkpoint;

/// The numbers of the folders of parts that are there, in use or left by a save that was cut short.
std::vector<int64_t> saved_parts(const fs::path& folder) {
  std::vector<int64_t> numbers;
  std::error_code none_yet;
  for (fs::directory_iterator at(folder, none_yet); !none_yet && at != fs::directory_iterator();
       at.increment(none_yet)) {
    const std::string name = at->path().filename();
    if (!name.starts_with(checkpoint::parts_prefix)) continue;
    if (const auto number = checkpoint::parts_number(name.substr(checkpoint::parts_prefix.size())))
      numbers.push_back(*number);
  }
  return numbers;
}

/// Makes a folder for the new parts, and tells every rank its number.
int64_t new_parts(const World& world, const fs::path& folder) {
  int64_t number = 1;
  world.together([&] {
    if (world.rank() != 0) return;
    for (const int64_t taken : saved_parts(folder)) number = std::max(number, taken + 1);
    std::error_code error;
    fs::create_directories(checkpoint::parts_folder(folder, number), error);
    if (error) io::throw_format_error(folder.string(), "cannot be written: " + error.message());
  });
  return std::stoll(world.group()->exchange(std::to_string(number))[0]);
}

void remove_parts(const fs::path& folder, int64_t number) {
  std::error_code left_for_the_next_save;
  fs::remove_all(checkpoint::parts_folder(folder, number), left_for_the_next_save);
}

}  // namespace

void Sharding::save_checkpoint(const std::string& folder, const optim::Optimizer& optimizer,
                               const TensorMap& extra, const Metadata& metadata) const {
  const bool is_first = world().rank() == 0;
  TensorMap contents = optim::checkpoint_contents(optimizer, extra);
  const Tensor generator = contents.extract(optim::generator_name).mapped();
  TensorMap index = {{checkpoint::generators_name, all_gather(expand_dims(generator, 0), world())}};
  TensorMap own;
  for (const auto& [name, t] : contents) {
    if (const Tensor elements = checkpoint::own_elements(t, *shards_); elements.defined()) {
      own[name] = elements;
      Shape shape = t.shape();
      shape.insert(shape.begin(), 0);
      index[std::string(checkpoint::sharded_prefix) + name] = empty(shape, t.dtype(), Device::cpu());
    } else if (const Tensor whole = gather(t); is_first) {
      index[name] = detail::is_sharded(*t.storage()) ? whole.to(Device::cpu()) : whole;
    }
  }

  const int64_t number = new_parts(world(), folder);
  try {
    world().together([&] {
      save_safetensors(checkpoint::rank_file(checkpoint::parts_folder(folder, number), world().rank()), own);
    });
  } catch (const FormatError&) {
    if (is_first) remove_parts(folder, number);  // They may be what has filled the disk.
    throw;
  }
  world().together([&] {
    if (!is_first) return;
    Metadata versioned = metadata;
    versioned[optim::version_key] = std::string(optim::sharded_version);
    versioned[checkpoint::parts_key] = std::to_string(number);
    save_safetensors(fs::path(folder) / checkpoint::index_name, index, versioned);
    for (const int64_t old : saved_parts(folder)) {
      if (old != number) remove_parts(folder, old);
    }
  });
}

}  // namespace snug
