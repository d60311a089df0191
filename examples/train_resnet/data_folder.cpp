#include "train_resnet/data_folder.h"

#include <fmt/format.h>
#include <snug/error.h>
#include <strings.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "images/image_folder.h"

namespace example {
namespace {

namespace fs = std::filesystem;

auto starts_as(const char* word) {
  return [word](const std::string& name) { return strncasecmp(name.c_str(), word, std::strlen(word)) == 0; };
}

}  // namespace

DataFolder DataFolder::find(const std::string& folder, const std::string& validation) {
  DataFolder data{folder, validation, list_classes(folder)};
  const std::vector<std::string> names = data.classes;
  const auto count = [&](const char* word) { return std::ranges::count_if(names, starts_as(word)); };
  const auto path_of = [&](const char* word) {
    return fs::path(folder) / *std::ranges::find_if(names, starts_as(word));
  };
  // The splits would otherwise be learnt as classes.
  if (count("train") == 1 && 1 + count("val") + count("test") == std::ssize(names)) {
    data.training = path_of("train");
    data.classes = list_classes(data.training);
    if (validation.empty() && count("val") > 0) data.validation = path_of("val");
  }
  if (validation == "none") data.validation.clear();
  if (data.classes.size() < 2) {
    throw snug::FormatError(
        fmt::format("{}: it must have a folder of images for each of two classes or more, and has {}",
                    data.training, data.classes.size()));
  }
  return data;
}

void DataFolder::require_outside(const std::string& out) const {
  for (const std::string& folder : {training, validation}) {
    if (folder.empty()) continue;
    const fs::path way = fs::relative(fs::absolute(out), folder);
    if (*way.begin() != ".." && way != ".")
      throw snug::Error(
          fmt::format("--out: {} lies in {}, and would become a class or a part of one", out, folder));
  }
}

}  // namespace example
