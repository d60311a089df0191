// write_vision FILE: runs the vision and audio ops and layers over their options, for compare_vision.py. The
// metadata of run "7" is the same call in PyTorch. It has the tensors "7/input/0" and so on, "7/weights" for
// the result, and for each variant "7/f64/result", "7/f64/grad/0" and so on. A layer also has "7/before/NAME"
// and "7/after/NAME".

#include <fmt/ranges.h>
#include <snug/snug.h>

#include <set>

namespace {

using namespace snug;
using Tensors = std::vector<Tensor>;
using X = const Tensors&;
using Function = std::function<Tensor(X)>;
using nn::Interpolation;

constexpr std::array flags = {false, true};

TensorMap tensors;
Metadata calls;

/// In f64, but exact in f16, so that one answer serves all the variants.
Tensor noise(const Shape& shape, double size = 1) { return ((rand(shape) * 2 - 1) * size).to(f16).to(f64); }

Tensor as_real(const Tensor& t) { return t.dtype() == c64 ? stack({real(t), imag(t)}, -1) : t; }

std::string add_run(const std::string& python, const Tensors& inputs, const Tensor& weights) {
  std::string run = std::to_string(calls.size());
  calls[run] = python;
  for (size_t i = 0; i < inputs.size(); ++i) tensors[fmt::format("{}/input/{}", run, i)] = inputs[i];
  tensors[run + "/weights"] = weights;
  return run;
}

/// From the inputs and the weights, to the gradients and the result.
auto with_gradients(const Function& function) {
  return [&function](Tensors& all) {
    const Tensors inputs(all.begin(), all.end() - 1);
    Tensor result;
    Tensors results =
        value_and_grad([&] { return sum((result = as_real(function(inputs))) * all.back()); }, inputs).grads;
    results.push_back(result);
    return results;
  };
}

void keep(const std::string& variant, const Tensors& results) {
  tensors[variant + "/result"] = results.back();
  for (size_t i = 0; i + 1 < results.size(); ++i) tensors[fmt::format("{}/grad/{}", variant, i)] = results[i];
}

/// Eagerly, and captured with the channels last. Every third run is in f16 too.
void compare(const std::string& python, const Tensors& inputs, const Function& function) {
  const Tensor weights = noise(as_real(function(inputs)).shape());
  const std::string run = add_run(python, inputs, weights);
  Tensors all = inputs;
  all.push_back(weights);
  const auto step = with_gradients(function);
  keep(run + "/f64", step(all));
  if (calls.size() % 3 == 0) {
    Tensors halves;
    for (const Tensor& t : all) halves.push_back(t.to(f16));
    keep(run + "/f16", step(halves));
  }
  if (all[0].ndim() > 2) all[0] = moveaxis(clone(moveaxis(all[0], 1, -1)), -1, 1);
  keep(run + "/captured", Pool().capture_list(step, {all.begin(), all.end()}).replay(all));
}

/// Also on an empty batch, for the first run of each op.
void compare_batches(const std::string& python, Tensors inputs, const Function& function) {
  static std::set<std::string> ops;
  compare(python, inputs, function);
  if (!ops.insert(python.substr(0, python.find('('))).second) return;
  inputs[0] = slice(inputs[0], 0, 0, 0);
  compare(python, inputs, function);
}

std::string_view python(bool flag) { return flag ? "True" : "False"; }

struct Geometry {
  Shape kernel, stride, padding, dilation;

  Geometry last(int64_t rank) const {
    const auto cut = [&](const Shape& all) { return Shape(all.end() - rank, all.end()); };
    return {cut(kernel), cut(stride), cut(padding), cut(dilation)};
  }
};

const std::vector<Geometry> geometries = {
    {{2, 3, 3}, {1, 2, 2}, {1, 1, 1}, {1, 1, 1}}, {{2, 2, 2}, {2, 2, 2}, {0, 0, 0}, {1, 1, 1}},
    {{3, 2, 5}, {2, 3, 1}, {1, 1, 2}, {1, 1, 2}}, {{2, 3, 3}, {2, 2, 3}, {1, 0, 1}, {3, 2, 2}},
    {{5, 1, 4}, {9, 4, 3}, {0, 0, 2}, {1, 1, 1}}, {{1, 7, 3}, {1, 1, 6}, {0, 0, 1}, {1, 1, 4}}};

/// Of odd sizes.
Tensor images(int64_t rank, int64_t channels = 3) {
  const Shape sizes = {5, 7, 11};
  Shape shape = {2, channels};
  shape.insert(shape.end(), sizes.end() - rank, sizes.end());
  return noise(shape);
}

void pooling(int64_t rank, const Geometry& g) {
  const auto max_pool = std::array{nn::max_pool1d, nn::max_pool2d, nn::max_pool3d}[rank - 1];
  const auto avg_pool = std::array{nn::avg_pool1d, nn::avg_pool2d, nn::avg_pool3d}[rank - 1];
  for (const bool ceil_mode : flags) {
    const std::string arguments = fmt::format("{}d(a, {}, {}, {}, ceil_mode={}", rank, g.kernel, g.stride,
                                              g.padding, python(ceil_mode));
    // With many ties.
    compare_batches(fmt::format("F.max_pool{}, dilation={})", arguments, g.dilation),
                    {round(images(rank) * 2)}, [&](X x) {
                      return max_pool(x[0], g.kernel, {g.stride, g.padding, g.dilation, ceil_mode});
                    });
    for (const bool counts_pad : flags) {
      compare_batches(fmt::format("F.avg_pool{}, count_include_pad={})", arguments, python(counts_pad)),
                      {images(rank)}, [&](X x) {
                        return avg_pool(x[0], g.kernel, {g.stride, g.padding, ceil_mode, counts_pad});
                      });
    }
  }
}

void other_pooling() {
  const Tensor image = select(images(2), 0, 0);
  compare("F.max_pool2d(a, 2)", {image}, [](X x) { return nn::max_pool2d(x[0], 2); });
  compare("F.max_pool2d(a, 3, 2, 1)", {full({1, 1, 4, 5}, -INFINITY, f64)},
          [](X x) { return nn::max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); });
  compare("F.max_pool1d(a, 300, 7)", {noise({1, 2, 330})},
          [](X x) { return nn::max_pool1d(x[0], 300, {.stride = 7}); });
  compare("F.avg_pool2d(a, 3, ceil_mode=True, divisor_override=5)", {image},
          [](X x) { return nn::avg_pool2d(x[0], 3, {.ceil_mode = true, .divisor_override = 5}); });
  for (const Shape& size : {Shape{3, 4}, Shape{1, 1}, Shape{7, 1}, Shape{10, 2}, Shape{7, 25}}) {
    compare_batches(fmt::format("F.adaptive_avg_pool2d(a, {})", size), {images(2)},
                    [&](X x) { return nn::adaptive_avg_pool2d(x[0], size); });
  }
  compare("F.adaptive_avg_pool2d(a, 4)", {image}, [](X x) { return nn::adaptive_avg_pool2d(x[0], 4); });
}

Tensor filters(int64_t first, int64_t second, Shape kernel) {
  kernel.insert(kernel.begin(), {first, second});
  return noise(kernel);
}

void convolutions(const Geometry& g, int64_t groups) {
  compare_batches(fmt::format("F.conv3d(a, b, c, {}, {}, {}, {})", g.stride, g.padding, g.dilation, groups),
                  {images(3, 4), filters(8, 4 / groups, g.kernel), noise({8})}, [&](X x) {
                    return nn::conv3d(x[0], x[1], x[2], {g.stride, g.padding, g.dilation, groups});
                  });
  for (const int64_t rank : {1, 2}) {
    const Geometry own = g.last(rank);
    Shape extra;
    for (int64_t i = 0; i < rank; ++i) extra.push_back(std::max(own.stride[i], own.dilation[i]) - 1);
    compare_batches(fmt::format("F.conv_transpose{}d(a, b, c, {}, {}, {}, {}, {})", rank, own.stride,
                                own.padding, extra, groups, own.dilation),
                    {images(rank, 4), filters(4, 2, own.kernel), noise({2 * groups})}, [&](X x) {
                      return (rank == 1 ? nn::conv_transpose1d : nn::conv_transpose2d)(
                          x[0], x[1], x[2], {own.stride, own.padding, extra, own.dilation, groups});
                    });
  }
}

void padded_convolutions() {
  compare("F.conv1d(a, b, padding='same', dilation=3)", {images(1), filters(2, 3, {4})},
          [](X x) { return conv1d(x[0], x[1], {}, {.dilation = 3, .same_padding = true}); });
  compare("F.conv2d(a, b, padding='same')", {images(2), filters(2, 3, {2, 5})},
          [](X x) { return conv2d(x[0], x[1], {}, {.same_padding = true}); });
  compare("F.conv3d(a, b, padding='same')", {images(3), filters(2, 3, {4, 3, 2})},
          [](X x) { return nn::conv3d(x[0], x[1], {}, {.same_padding = true}); });
  compare("F.conv2d(F.pad(a, (2, 0, 0, 1)), b, stride=2)", {images(2), filters(2, 3, {3, 3})}, [](X x) {
    return conv2d(x[0], x[1], {}, {.stride = 2, .padding = {0, 2}, .padding_after = IntPair(1, 0)});
  });
  compare("F.conv3d(F.pad(a, (0, 1, 0, 0, 2, 0)), b)", {images(3), filters(2, 3, {3, 1, 2})}, [](X x) {
    return nn::conv3d(x[0], x[1], {}, {.padding = {2, 0, 0}, .padding_after = {0, 0, 1}});
  });
}

void patches(const Geometry& g) {
  const nn::UnfoldOptions options{g.stride, g.padding, g.dilation};
  const std::string arguments = fmt::format("{}, {}, {}, {}", g.kernel, g.dilation, g.padding, g.stride);
  const Tensor batch = images(2);
  for (const Tensor& image : {batch, select(batch, 0, 0)}) {
    compare_batches(fmt::format("F.unfold(a, {})", arguments), {image},
                    [&](X x) { return nn::unfold(x[0], g.kernel, options); });
    compare_batches(fmt::format("F.fold(a, (7, 11), {})", arguments),
                    {noise(nn::unfold(image, g.kernel, options).shape())}, [&](X x) {
                      return nn::fold(x[0], {7, 11}, g.kernel, options);
                    });
  }
}

void norms(int64_t rank) {
  const Tensors inputs = {(images(rank, 6) + 2).to(f16).to(f64), noise({6}), noise({6})};
  const auto statistic = [](X x, double step) { return arange(1, 7, 1, compute_dtype(x[0].dtype())) * step; };
  const std::string running = "torch.arange(1, 7.) / 4, torch.arange(1, 7.) / 2";
  for (const bool training : flags) {
    // With two values in a channel, the gradient is all but cancelled.
    const Tensors batch = {rank == 0 ? noise({9, 6}) : inputs[0], inputs[1], inputs[2]};
    compare_batches(fmt::format("F.batch_norm(a, {}, b, c, {}, eps=0.01)", running, python(!training)), batch,
                    [&](X x) {
                      return nn::batch_norm(x[0], statistic(x, 0.25), statistic(x, 0.5), x[1], x[2],
                                            {.training = !training, .eps = 0.01});
                    });
    if (rank == 0) return;
    compare(fmt::format("F.instance_norm(a, {}, b, c, {})", running, python(training)), inputs, [&](X x) {
      return nn::instance_norm(x[0], statistic(x, 0.25), statistic(x, 0.5), x[1], x[2],
                               {.use_input_stats = training});
    });
  }
  compare_batches("F.instance_norm(a)", {inputs[0]}, [](X x) { return nn::instance_norm(x[0]); });
  for (const int64_t groups : {1, 2, 6}) {
    compare_batches(fmt::format("F.group_norm(a, {}, b, c)", groups), inputs,
                    [&](X x) { return nn::group_norm(x[0], groups, x[1], x[2]); });
  }
}

void resizing(int64_t rank, Interpolation mode, std::string_view name) {
  const bool is_smooth = name.ends_with("linear") || name == "bicubic";
  const auto last = [&](const auto& all) { return std::decay_t<decltype(all)>(all.end() - rank, all.end()); };
  for (const bool align : flags) {
    for (const bool antialias : flags) {
      if ((align && !is_smooth) || (antialias && !(is_smooth && rank == 2))) continue;
      const auto run = [&](const std::string& amount, nn::InterpolateOptions options) {
        options.mode = mode;
        options.align_corners = align;
        options.antialias = antialias;
        compare_batches(fmt::format("F.interpolate(a, {}, mode='{}', align_corners={}, antialias={})", amount,
                                    name, is_smooth ? python(align) : "None", python(antialias)),
                        {images(rank, 2)}, [&](X x) { return nn::interpolate(x[0], options); });
      };
      for (const Shape& size : {Shape{7, 16, 13}, Shape{2, 3, 4}, Shape{5, 7, 1}, Shape{1, 2, 30}})
        run(fmt::format("size={}", last(size)), {.size = last(size)});
      for (const auto& factor : {std::vector{2., 3., 2.}, std::vector{0.5, 1.7, 0.31}})
        run(fmt::format("scale_factor={}", last(factor)), {.scale_factor = last(factor)});
    }
  }
}

void grids(Interpolation mode, std::string_view name) {
  for (const auto& [padding, padding_name] :
       {std::pair{nn::GridPadding::zeros, "zeros"}, std::pair{nn::GridPadding::border, "border"},
        std::pair{nn::GridPadding::reflection, "reflection"}}) {
    for (const bool align : flags) {
      const std::string call =
          fmt::format("F.grid_sample(a, b, '{}', '{}', {})", name, padding_name, python(align));
      const Function sample = [&, padding = padding](X x) {
        return nn::grid_sample(x[0], x[1], {mode, padding, align});
      };
      // Some points are on the edges and on pixels, and some are several images away.
      compare(call,
              {images(2),
               concat({noise({2, 3, 5, 2}, 1.3), round(noise({2, 1, 5, 2})), noise({2, 1, 5, 2}, 6)}, 1)},
              sample);
      if (name != "bicubic") compare(call, {images(3), noise({2, 3, 2, 5, 3}, 1.5)}, sample);
      if (align) continue;
      compare(call, {noise({1, 2, 1, 3}), noise({1, 2, 3, 2}, 2)}, sample);
      if (padding == nn::GridPadding::zeros)
        compare(call, {noise({0, 2, 3, 3}), noise({0, 2, 3, 2})}, sample);
    }
  }
}

void spectra(bool center, bool onesided) {
  for (const auto& [n_fft, hop, width] :
       {std::tuple{16, 4, 16}, std::tuple{15, 4, 12}, std::tuple{12, 5, 12}}) {
    const bool normalized = hop == 5;
    const auto options = [&, hop = hop](const Tensor& window, std::optional<nn::PadMode> mode = {}) {
      return nn::StftOptions{hop, window, center, mode, normalized, onesided};
    };
    const std::string arguments =
        fmt::format("{}, {}, {}, b, center={}, normalized={}, onesided={}", n_fft, hop, width, python(center),
                    python(normalized), python(onesided));
    const Tensor window = (noise({width}, 0.25) + 1).to(f16).to(f64);
    const int64_t size = n_fft;
    compare(fmt::format("torch.stft(a, {}, pad_mode='{}', return_complex=True)", arguments,
                        normalized ? "constant" : "reflect"),
            {noise({2, 41}), window}, [&](X x) {
              return nn::stft(x[0], size,
                              options(x[1], normalized ? std::nullopt : std::optional(nn::PadMode::reflect)));
            });
    // Without the centring, a short window would leave the first samples out.
    if (!center && width < n_fft) continue;
    for (const int64_t length : {0, 19, 60}) {
      if (length == 60 && width < n_fft) continue;
      compare(fmt::format(
                  "torch.istft(torch.complex(a[:, 0], a[:, 1]), {}, length={} or None, return_complex={})",
                  arguments, length, python(!onesided)),
              {noise({2, 2, onesided ? n_fft / 2 + 1 : n_fft, 7}), window}, [&](X x) {
                const Tensor spectrum = complex(select(x[0], 1, 0), select(x[0], 1, 1));
                return nn::istft(spectrum, size, options(x[1]),
                                 length == 0 ? std::nullopt : std::optional(length));
              });
    }
  }
}

/// Calls the layer twice, so that its running statistics have a history.
template <class Layer, class Options, class... Sizes>
void layer(const std::string& python, const Tensor& input, Options options, Sizes... sizes) {
  nn::Parameters parameters;
  options.dtype = f64;
  const Layer made(parameters, "layer", sizes..., options);
  const bool training = !python.ends_with(".eval()");
  const Function function = [&](X x) {
    if constexpr (std::invocable<Layer, Tensor, bool>) {
      return made(x[0], training);
    } else {
      return made(x[0]);
    }
  };
  TensorMap before;
  for (const auto& [name, t] : parameters.state_dict()) before[name] = clone(t);
  Tensors all = {input, noise(function({input * 3}).shape())};
  const std::string run = add_run("nn." + python, {input}, all[1]);
  keep(run + "/f64", with_gradients(function)(all));
  for (const auto& [name, t] : parameters.state_dict()) {
    tensors[run + "/before/" + name] = before.at(name);
    tensors[run + "/after/" + name] = t;
  }
}

void layers() {
  using Conv = nn::ConvLayerOptions;
  using Transpose = nn::ConvTransposeLayerOptions;
  using Batch = nn::BatchNormLayerOptions;
  using Instance = nn::InstanceNormLayerOptions;
  const Tensor line = images(1, 6), image = images(2, 6), volume = images(3, 6);
  layer<nn::Conv1d>("Conv1d(6, 40, 3, 2, 2, padding_mode='circular')", line,
                    Conv{.stride = 2, .padding = 2, .padding_mode = nn::PadMode::wrap}, 6, 40, 3);
  layer<nn::Conv2d>("Conv2d(6, 40, (2, 3), padding='same', groups=2, padding_mode='reflect')", image,
                    Conv{.groups = 2, .same_padding = true, .padding_mode = nn::PadMode::reflect}, 6, 40,
                    Shape{2, 3});
  layer<nn::Conv3d>("Conv3d(6, 2, 3, padding=1, dilation=2, bias=False)", volume,
                    Conv{.padding = 1, .dilation = 2, .bias = false}, 6, 2, 3);
  layer<nn::ConvTranspose1d>("ConvTranspose1d(6, 40, 4, 2, 1)", line, Transpose{.stride = 2, .padding = 1}, 6,
                             40, 4);
  layer<nn::ConvTranspose2d>("ConvTranspose2d(6, 40, 3, 2, 1, 1, 2)", image,
                             Transpose{.stride = 2, .padding = 1, .output_padding = 1, .groups = 2}, 6, 40,
                             3);
  layer<nn::BatchNorm1d>("BatchNorm1d(6, momentum=None)", noise({9, 6}), Batch{.momentum = std::nullopt}, 6);
  layer<nn::BatchNorm1d>("BatchNorm1d(6, track_running_stats=False).eval()", line,
                         Batch{.track_running_stats = false}, 6);
  layer<nn::BatchNorm2d>("BatchNorm2d(6)", image, Batch{}, 6);
  layer<nn::BatchNorm2d>("BatchNorm2d(6)", slice(image, 0, 0, 0), Batch{}, 6);
  layer<nn::BatchNorm2d>("BatchNorm2d(6).eval()", image, Batch{}, 6);
  layer<nn::BatchNorm3d>("BatchNorm3d(6, 0.5, 0.3, False)", volume, Batch{0.5, 0.3, false}, 6);
  layer<nn::GroupNorm>("GroupNorm(3, 6)", image, nn::GroupNormOptions{}, 3, 6);
  layer<nn::GroupNorm>("GroupNorm(2, 6, 0.5, False)", line, nn::GroupNormOptions{0.5, false}, 2, 6);
  layer<nn::InstanceNorm1d>("InstanceNorm1d(6, track_running_stats=True).eval()", line,
                            Instance{.track_running_stats = true}, 6);
  layer<nn::InstanceNorm2d>("InstanceNorm2d(6)", image, Instance{}, 6);
  layer<nn::InstanceNorm3d>("InstanceNorm3d(6, 0.5, 0.3, True, True)", volume, Instance{0.5, 0.3, true, true},
                            6);
}

void run_all() {
  for (int64_t turn = 0; const Geometry& geometry : geometries) {
    for (const int64_t rank : {1, 2, 3}) pooling(rank, geometry.last(rank));
    convolutions(geometry, 1 << turn++ % 3);
    patches(geometry.last(2));
  }
  other_pooling();
  padded_convolutions();
  for (const int64_t rank : {2, 0, 1, 3}) norms(rank);
  for (const int64_t rank : {2, 1, 3}) {
    resizing(rank,
             std::array{Interpolation::linear, Interpolation::bilinear, Interpolation::trilinear}[rank - 1],
             std::array{"linear", "bilinear", "trilinear"}[rank - 1]);
    resizing(rank, Interpolation::nearest, "nearest");
  }
  resizing(2, Interpolation::nearest_exact, "nearest-exact");
  resizing(2, Interpolation::bicubic, "bicubic");
  resizing(2, Interpolation::area, "area");
  grids(Interpolation::nearest, "nearest");
  grids(Interpolation::bilinear, "bilinear");
  grids(Interpolation::bicubic, "bicubic");
  for (const Shape& shape : {Shape{2, 18, 3, 5}, Shape{9, 2, 1}, Shape{2, 1, 9, 2, 3}})
    compare("F.pixel_shuffle(a, 3)", {noise(shape)}, [](X x) { return nn::pixel_shuffle(x[0], 3); });
  for (const bool center : flags) {
    for (const bool onesided : flags) spectra(center, onesided);
  }
  compare("torch.istft(torch.stft(a, 8, return_complex=True), 8)", {noise({30})},
          [](X x) { return nn::istft(nn::stft(x[0], 8), 8); });
  layers();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw Error("usage: write_vision FILE");
  set_default_device(Device::cpu());
  run_all();
  save_safetensors(argv[1], std::exchange(tensors, {}), calls);
} catch (const std::exception& error) {
  fmt::print(stderr, "after {} runs: {}\n", calls.size(), error.what());
  return 1;
}
