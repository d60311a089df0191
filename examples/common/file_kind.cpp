#include "common/file_kind.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace example {
namespace {

using namespace std::string_view_literals;

struct Kind {
  std::string_view signature;
  std::string_view name;
  std::string_view cure;
  size_t offset = 0;
};

constexpr std::string_view export_text = "Export its text to a file in UTF-8";

// Where one signature starts with another, the longer is first.
constexpr std::array kinds = {
    Kind{"\x1F\x8B\x08", "compressed with gzip", "Unpack it with `gunzip`"},
    Kind{"\x28\xB5\x2F\xFD", "compressed with zstd", "Unpack it with `unzstd`"},
    Kind{"\xFD\x37zXZ\0"sv, "compressed with xz", "Unpack it with `unxz`"},
    Kind{"1AY&SY", "compressed with bzip2", "Unpack it with `bunzip2`", 4},
    Kind{"\x04\x22\x4D\x18", "compressed with lz4", "Unpack it with `unlz4`"},
    Kind{"PK\3\4", "a zip archive, as .npz, .pt, .docx and .epub files are",
         "Unpack it with `unzip`, and give the text or the .npy file that it holds"},
    Kind{"7z\xBC\xAF", "a 7z archive", "Unpack it with `7z x`"},
    Kind{"ustar\0"sv, "a tar archive", "Unpack it with `tar xf`", 257},
    Kind{"ustar  \0"sv, "a tar archive", "Unpack it with `tar xf`", 257},
    Kind{"PAR1\x15", "a Parquet table", export_text},
    Kind{"ARROW1\0"sv, "an Arrow table", export_text},
    Kind{"%PDF-1.", "a PDF", export_text},
    Kind{"%PDF-2.", "a PDF", export_text},
    Kind{"{\\rtf1", "in RTF", export_text},
    Kind{"\x89HDF", "an HDF5 file", "Export what it holds as text or as an .npy file"},
    Kind{"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull`"},
    Kind{"\xFF\xFE\0\0"sv, "in UTF-32", "Convert it with `iconv -f UTF-32 -t UTF-8`"},
    Kind{"\0\0\xFE\xFF"sv, "in UTF-32", "Convert it with `iconv -f UTF-32 -t UTF-8`"},
    Kind{"\xFF\xFE", "in UTF-16", "Convert it with `iconv -f UTF-16 -t UTF-8`"},
    Kind{"\xFE\xFF", "in UTF-16", "Convert it with `iconv -f UTF-16 -t UTF-8`"}};

}  // namespace

std::optional<std::string> why_not_text(std::string_view start) {
  for (const Kind& kind : kinds) {
    if (start.substr(std::min(kind.offset, start.size())).starts_with(kind.signature))
      return fmt::format("it is {}. {}", kind.name, kind.cure);
  }
  return {};
}

}  // namespace example
