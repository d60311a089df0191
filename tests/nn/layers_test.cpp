#include <snug/snug.h>

#include <cmath>

#include "support/files.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

struct Model {
  nn::Parameters parameters;
  nn::Embedding embed{parameters, "embed", 5, 4};
  nn::LayerNorm norm{parameters, "norm", 4};
  nn::Linear up{parameters, "mlp.up", 4, 6};
  nn::RMSNorm rms{parameters, "rms", 6};
  nn::Linear down{parameters, "mlp.down", 6, 2, {.bias = false}};

  Tensor operator()(const Tensor& ids) const { return down(rms(up(norm(embed(ids))))); }
};

SNUG_SUITE(Layers, eager_and_captured);

TEST_P(Layers, LinearComputesInTheDtypeOfItsInput) {
  nn::Parameters parameters;
  const nn::Linear layer(parameters, "fc", 3, 2);
  layer.weight.assign(tensor_of({1, 2, 3, 4, 5, 6}, {2, 3}));
  layer.bias.assign(tensor_of({0.5, -1}));
  for (const DType dtype : {f32, bf16}) {
    EXPECT_TRUE(equal(call(layer, tensor_of({1, 0, -1, 0, 2, 0}, {2, 3}, dtype)),
                      tensor_of({-1.5, -3, 4.5, 9}, {2, 2}, dtype)));
  }
}

TEST_P(Layers, SaveAndLoadUnderPyTorchsNames) {
  const TemporaryFolder folder;
  const Model saved;
  const Model loaded;
  saved.parameters.save(folder / "model.safetensors");
  std::string listing;
  for (const auto& [name, tensor] : load_safetensors(folder.path()))
    listing += name + format_shape(tensor.shape());
  EXPECT_EQ(listing,
            "embed.weight(5, 4)mlp.down.weight(2, 6)mlp.up.bias(6,)mlp.up.weight(6, "
            "4)norm.bias(4,)norm.weight(4,)rms.weight(6,)");

  EXPECT_FALSE(close(call(loaded, arange(5)), saved(arange(5))));
  loaded.parameters.load(folder.path());
  EXPECT_TRUE(close(call(loaded, arange(5)), saved(arange(5))));
}

TEST_P(Layers, RotaryEmbeddingTurnsEachPair) {
  const Tensor frequencies = nn::rotary_frequencies(4, 100);
  EXPECT_TRUE(has_values(frequencies, {1, 0.1}));
  const auto rotate = [&](const Tensor& x, const Tensor& positions) {
    return nn::rotary_embedding(x, positions, frequencies);
  };
  const Tensor x = tensor_of({1, 2, 3, 4, 1, 0, 0, 2}, {1, 2, 4});
  EXPECT_TRUE(has_values(call(rotate, x, tensor_of({0, 3}, i64)),
                         {1, 2, 3, 4, std::cos(3), -2 * std::sin(0.3), std::sin(3), 2 * std::cos(0.3)}, {}));
}

TEST_P(Layers, DropoutKeepsItsShareAndScalesIt) {
  const auto drop = [](double probability) {
    return call([&](const Tensor& x) { return nn::dropout(x, probability); }, full({100, 100}, 3.0));
  };
  const Tensor dropped = drop(0.25);
  EXPECT_TRUE(all((dropped == 0) | (dropped == 4)).item<bool>());
  EXPECT_NEAR(mean(dropped == 0).item<double>(), 0.25, 5 * std::sqrt(0.25 * 0.75 / 10000));
  EXPECT_TRUE(all(drop(0) == 3).item<bool>());
  EXPECT_TRUE(all(drop(1) == 0).item<bool>());
}

SNUG_SUITE(CapturedDropout, each_device);

TEST_P(CapturedDropout, DrawsAgainInEachReplayAndFollowsTheSeed) {
  const Tensor x = ones({256});
  const auto replay = Pool().capture([](const Tensor& t) { return nn::dropout(t, 0.5); }, x);
  EXPECT_FALSE(equal(replay(x), replay(x)));
  seed(7);
  const Tensor first = replay(x);
  seed(7);
  EXPECT_TRUE(equal(replay(x), first));
}

TEST_P(CapturedDropout, PassesGradientsThroughWhatItKept) {
  const Tensor x = full({256}, 3.0);
  const auto step = [&] {
    Tensor dropped;
    const Tensor grad = value_and_grad([&] { return sum(dropped = nn::dropout(x, 0.5)); }, {x}).grads[0];
    return std::pair{dropped, grad};
  };
  const auto [dropped, grad] = Pool().capture(step)();
  EXPECT_TRUE(equal(grad * 3, dropped));
}

TEST(Parameters, RefuseAFileThatDiffersAndStayAsTheyWere) {
  const TemporaryFolder folder;
  const std::string path = folder / "weights.safetensors";
  const nn::Parameters parameters({{"a", zeros({2})}, {"b", zeros({3})}});
  const auto refuses = [&](const TensorMap& stored, const std::vector<std::string>& words) {
    save_safetensors(path, stored);
    return throws<FormatError>([&] { parameters.load(path); }, words);
  };
  EXPECT_TRUE(refuses({{"a", ones({2})}}, {path, "lacks 'b'"}));
  EXPECT_TRUE(refuses({{"a", ones({2})}, {"b", ones({1})}}, {"'b'", "(1,)", "(3,)"}));
  EXPECT_TRUE(refuses({{"a", ones({2})}, {"b", ones({3}, i32)}}, {"'b'", "i32"}));
  EXPECT_TRUE(refuses({{"a", ones({2})}, {"b", ones({3})}, {"c", ones({})}}, {"'c'"}));
  EXPECT_TRUE(has_values(parameters.named().at("a"), {0, 0}));
}

TEST(LayerErrors, NameTheCause) {
  nn::Parameters parameters;
  const nn::Linear layer(parameters, "fc", 3, 2);
  EXPECT_TRUE(throws<Error>([&] { parameters.add("fc.bias", zeros({2})); }, {"already", "fc.bias"}));
  EXPECT_TRUE(throws<Error>([&] { parameters.add("tied", transpose(layer.weight)); }, {"tied", "fc.weight"}));
  EXPECT_TRUE(throws<TypeError>([&] { parameters.add("ids", arange(2)); }, {"ids", "i64"}));
  EXPECT_TRUE(throws<ShapeError>([&] { layer(zeros({5, 4})); }, {"(2, 3)", "(5, 4)"}));
  EXPECT_TRUE(throws<Error>([] { nn::dropout(zeros({2}), NAN); }, {"probability"}));
  EXPECT_TRUE(throws<ShapeError>(
      [] {
        nn::rotary_embedding(zeros({2, 5}), arange(2), ones({2}));
      },
      {"(2, 5)"}));
  EXPECT_TRUE(throws<ShapeError>(
      [] {
        nn::rotary_embedding(zeros({1, 4}), arange(2), ones({2}));
      },
      {"positions"}));
}

}  // namespace
}  // namespace snug::test
