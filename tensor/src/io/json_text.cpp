#include <snug/json_text.h>

#include "io/bounded_json.h"

namespace snug {

std::string read_json_text(const std::string& path) {
  const io::InputFile file(path);
  if (file.size() == 0) file.fail_as_other_format("JSON", {});
  io::check_json_length(path, file.size());
  std::string text = file.read(0, file.size());
  if (text[0] == 'v') file.fail_as_other_format("JSON", "it starts with a bare word");
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") || text.find('\0') != std::string::npos)
    file.fail("is not JSON in UTF-8: it is binary, or in UTF-16");
  io::check_json(path, text);
  return text;
}

}  // namespace snug
