#include "common/command_line.h"

#include <snug/bytes.h>

#include "support/compare.h"

namespace snug::test {
namespace {

class Flags : public testing::Test {
 protected:
  /// The exit status. What the program printed is then in `output`.
  int run(
      std::vector<const char*> words, const std::function<bool()>& program = [] { return true; }) {
    words.insert(words.begin(), {"bin/demo", "--device=cpu"});
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const int status = example::CommandLine("A demo.")
                           .size("--batch", batch, "Rows")
                           .bytes("--budget", budget, "Memory")
                           .option("--ids", ids, "Tokens")
                           .option("--dtype", dtype, "Type")
                           .choice("--mode", mode, {"full", "same"}, "Mode")
                           .flag("--verify", verify, "Check")
                           .run(static_cast<int>(words.size()), const_cast<char**>(words.data()), program);
    output = testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr();
    return status;
  }

  int64_t batch = 8;
  int64_t budget = unlimited;
  std::vector<int64_t> ids = {1, 2};
  DType dtype = f32;
  std::string mode = "full";
  bool verify = false;
  std::string output;
};

TEST_F(Flags, SetTheirVariables) {
  EXPECT_EQ(run({"--batch", "010", "--budget=2GiB", "--ids", "5,6", "7", "--dtype", "bf16", "--mode", "same",
                 "--verify"}),
            0);
  EXPECT_EQ(batch, 10);
  EXPECT_EQ(budget, 2_GiB);
  EXPECT_EQ(ids, (std::vector<int64_t>{5, 6, 7}));
  EXPECT_EQ(dtype, bf16);
  EXPECT_EQ(mode, "same");
  EXPECT_TRUE(verify);
}

TEST_F(Flags, HelpShowsTheDefaultsAndRunsNothing) {
  EXPECT_EQ(run({"--help"}, [] { return false; }), 0);
  EXPECT_TRUE(internal::mentions(output, {"A demo.", "--batch", "unlimited", "1,2", "--device"}));
}

TEST_F(Flags, ThatAreWrongAreRefusedByName) {
  for (const std::string word : {"--bach=1", "--batch=0", "--batch=1.5", "--batch=99999999999999999999",
                                 "--budget=lots", "--ids=1,x", "--dtype=f8", "--mode=valid"}) {
    EXPECT_EQ(run({word.c_str()}), 2) << word;
    EXPECT_TRUE(internal::mentions(output, {word.substr(0, word.find('='))}));
  }
}

TEST_F(Flags, AFailedProgramHasAStatusOfOne) {
  EXPECT_EQ(run({}, [] { return false; }), 1);
  EXPECT_EQ(run({}, []() -> bool { throw ShapeError("no such shape"); }), 1);
  EXPECT_TRUE(internal::mentions(output, {"demo: no such shape"}));
}

}  // namespace
}  // namespace snug::test
