#include "models/hyena.h"

#include <snug/snug.h>

#include <cmath>

#include "backend/under_sanitizer.h"
#include "models/hyena_data.h"
#include "support/files.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

class Fasta : public testing::Test {
 protected:
  example::Genome read(std::string_view text) const {
    write_file(folder / "genome.fa", text);
    return example::Genome(folder / "genome.fa");
  }

  TemporaryFolder folder;
  std::mt19937_64 random{0};
};

TEST_F(Fasta, TakesWrappedLinesLowerCaseAndUnknownBases) {
  const example::TokenBatch batch =
      read(">one\r\nAc\r\ngN\r\n\r\n; a comment\n>two ACGT\nrT\nu").sample(1, 7, random);
  EXPECT_TRUE(has_values(batch.tokens, {0, 1, 2, 4, 5, 4, 3}));
  EXPECT_TRUE(has_values(batch.labels, {1, 2, -100, -100, -100, 3, 3}));
}

TEST_F(Fasta, IsTheSameHoweverItIsSaved) {
  for (const char* text : {">one\nAC\nG\n>two\nT\n", "\uFEFF>one\r\nAC\r\nG\r\n\uFEFF>two\r\nT\r\n",
                           ">one\rAC\rG\r>two\rT\r", "\n >one\nA C\t\nG\n>two\nT"}) {
    const example::TokenBatch batch = read(text).sample(1, 4, random);
    EXPECT_TRUE(has_values(batch.tokens, {0, 1, 2, 5})) << text;
    EXPECT_TRUE(has_values(batch.labels, {1, 2, -100, 3})) << text;
  }
}

TEST_F(Fasta, NamesWhatIsWrong) {
  using namespace std::string_view_literals;
  EXPECT_TRUE(throws<FormatError>([&] { read("\x1F\x8B\x08\x08"); }, {"gzip", "gunzip"}));
  EXPECT_TRUE(throws<FormatError>([&] { read("\xFF\xFE>\0"sv); }, {"UTF-16", "iconv"}));
  EXPECT_TRUE(throws<FormatError>([&] { read(">\0a\0\n\0A\0"sv); }, {"line 1", "UTF-16"}));
  EXPECT_TRUE(throws<FormatError>([&] { read("@read\nACGT\n+\nIIII\n"); }, {"FASTQ"}));
  EXPECT_TRUE(throws<FormatError>([&] { read(">one\rAC\r\nG*\r"); }, {"line 3", "'*'"}));
  EXPECT_TRUE(throws<FormatError>([&] { read(">protein\nACGT\nMEEPQ\n"); }, {"line 3", "0x45"}));
  EXPECT_TRUE(throws<FormatError>([&] { example::Genome(folder / "missing.fa"); }, {"missing.fa"}));
  EXPECT_TRUE(throws<ShapeError>([&] { read(">short\nACGT\n").sample(1, 4, random); }, {"4 bases"}));
}

/// The losses of some steps on the recall task, under a budget.
std::vector<double> train(const example::HyenaConfig& config, const Shape& shape, int steps, int64_t budget) {
  seed(0);
  const example::Hyena model(config);
  const nn::Parameters parameters(model.weights);
  const optim::AdamW optimizer(parameters, {.rate = 2e-3, .weight_decay = 0.1});
  const auto step = [&](const Tensor& tokens, const Tensor& labels) {
    const auto [loss, grads] =
        value_and_grad([&] { return model.loss(tokens, labels); }, parameters.tensors());
    optimizer.step(grads);
    return loss;
  };
  const auto graph =
      Pool(default_device(), {.budget = budget}).capture(step, Spec{shape, i32}, Spec{shape, i32});
  std::mt19937_64 random(0);
  std::vector<double> losses;
  for (int i = 0; i < steps; ++i) {
    const example::TokenBatch batch = example::recall_batch(shape[0], shape[1], random);
    losses.push_back(
        graph(batch.tokens.to(default_device()), batch.labels.to(default_device())).item<double>());
  }
  return losses;
}

SNUG_SUITE(Hyena, gpu_only);

TEST_P(Hyena, LossFalls) {
  const std::vector<double> losses = train({}, {2, 128}, 4, 1_GiB);
  EXPECT_LT(losses.back(), losses.front());
}

TEST_P(Hyena, LearnsToRecall) {
  if (detail::is_under_sanitizer())
    GTEST_SKIP() << "it needs to run outside compute-sanitizer, for its length";
  // Without recall, the best guess is among the 8 values.
  EXPECT_LT(train({}, {16, 128}, 2000, 1_GiB).back(), std::log(8) / 2);
}

SNUG_SUITE(LargeHyena, gpu_only);

TEST_P(LargeHyena, StepsOnAMillionTokensWithin24GiB) {
  SNUG_NEEDS_MEMORY(24_GiB);
  const std::vector<double> losses = train({}, {1, 1 << 20}, 4, 24_GiB);
  EXPECT_LT(losses.back(), losses.front());
}

TEST(HyenaOnTheCpu, LossFalls) {
  const std::vector<double> losses = train({.width = 16, .layers = 1}, {4, 16}, 25, 1_GiB);
  EXPECT_LT(losses.back(), losses.front() - 0.2);
}

}  // namespace
}  // namespace snug::test
