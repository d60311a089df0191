#pragma once

#include <string>

#include "models/generator.h"

namespace example {

/// Which of a generator's options the user has set.
struct GivenOptions {
  bool max_tokens = false;
  bool temperature = false;
  bool top_k = false;
  bool top_p = false;
  bool repetition_penalty = false;
};

/// `options`, with those that are not `given` as a Hugging Face folder asks, if it does. Throws
/// snug::FormatError, naming the setting, if it asks for a way of generating that Generator lacks.
GeneratorOptions with_generation_config(const std::string& folder, GeneratorOptions options,
                                        const GivenOptions& given, int64_t prompt_length);

}  // namespace example
