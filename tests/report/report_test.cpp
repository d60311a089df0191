// Plans and profiles as text, JSON and traces. scripts/check_picture.py opens the HTML in a browser.

#include <fcntl.h>
#include <snug/snug.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "report/terminal_progress.h"
#include "support/files.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

using internal::mentions;
using nlohmann::json;
using Role = PlannedBuffer::Role;

const std::string hostile = "</script><!--\"\\\n\xff";

Plan made_up_plan() {
  Plan plan{.peak = 10_MiB, .lower_bound = 9_MiB, .state = 4_MiB, .arena = 6_MiB};
  plan.buffers = {{Role::state, hostile, {{1024, 1024}}, {"src/model.cpp", 3}, 4_MiB},
                  {Role::temporary, "early", {{256}}, {}, 1_KiB, 0, 0, 0},
                  {Role::temporary, "scores", {{2, 1 << 20}, bf16}, {"src/model.cpp", 7}, 4_MiB, 0, 1, 2},
                  {Role::workspace, "matmul", {{1 << 20}, u8}, {}, 1_MiB, 5_MiB, 2, 2}};
  PlannedKernel product{"matmul",   {"a.cpp", 2},     500'000'000, 2e11, "cuBLASLt",
                        "block.up", {{{8, 4}, bf16}}, {{{8, 2}}},  8e-4};
  plan.kernels = {{hostile, {"a.cpp", 1}, 1'000'000, 0, hostile, hostile}, product, product};
  plan.kernels[2].scope = "block.down";
  plan.temporaries = 4_MiB;
  plan.workspaces = 1_MiB;
  plan.budget = 12_MiB;
  plan.measures = {{Measure::Kind::recompute, "computes the scores again"}};
  plan.unconstrained_peak = 20_MiB;
  plan.expected_seconds = 0.0025;
  plan.added_seconds = 0.0005;
  return plan;
}

Profile made_up_profile() { return {made_up_plan(), {2e-6, 1e-3, 1e-3}, "a card", 2e12, {1e-6, 4e-4, 4e-4}}; }

TEST(PlanText, GivesTheSplitTheMeasuresAndWhatIsAliveAtThePeak) {
  Plan plan = made_up_plan();
  const std::string text = to_string(plan);
  EXPECT_TRUE(mentions(text, {"peak 10.00 MiB (lower bound 9.00 MiB), within the budget of 12.00 MiB",
                              "temporaries 4.00 MiB + workspaces 1.00 MiB + gaps 1.00 MiB",
                              "from 20.00 MiB, at an expected cost of 500.00 us (+25.0%)",
                              "recompute: computes the scores again", "scores (model.cpp:7)"}));
  EXPECT_EQ(text.find("early"), std::string::npos);
  plan.budget = 8_MiB;
  EXPECT_TRUE(mentions(to_string(plan), {"over the budget of 8.00 MiB"}));
}

TEST(PlanText, ListsTheSlowestKernelsAndOnRequestAllOfThem) {
  EXPECT_TRUE(mentions(to_string(made_up_plan()),
                       {"1.60 ms      2  cuBLASLt             matmul (a.cpp:2) in block.up etc.:"}));
  const std::string table = kernel_table(made_up_plan());
  EXPECT_TRUE(mentions(
      table,
      {"2   800.00 us  cuBLASLt             matmul (a.cpp:2) in block.down: bf16 (8, 4) -> f32 (8, 2)"}));
  EXPECT_EQ(std::ranges::count(table, '\n'), 3);
}

TEST(PlanJson, HoldsThePlanWithNamesAsText) {
  const json root = json::parse(to_json(made_up_plan()));
  EXPECT_EQ(root["fits"], true);
  EXPECT_EQ(root["peak"], 10_MiB);
  EXPECT_EQ(root["lower_bound"], 9_MiB);
  EXPECT_EQ(root["state"], 4_MiB);
  EXPECT_EQ(root["measures"][0]["kind"], "recompute");
  EXPECT_EQ(root["buffers"][0]["name"], "</script><!--\"\\\n\uFFFD");
  EXPECT_EQ(root["buffers"][2]["shape"], json({2, 1 << 20}));
  EXPECT_TRUE(root["buffers"][0]["offset"].is_null());
  EXPECT_EQ(root["kernels"][0]["scope"], root["buffers"][0]["name"]);
  EXPECT_EQ(root["kernels"][1]["implementation"], "cuBLASLt");
  EXPECT_EQ(root["kernels"][1]["inputs"], json::parse(R"([{"shape": [8, 4], "dtype": "bf16"}])"));
  EXPECT_EQ(root["kernels"][1]["expected_seconds"], 8e-4);
  EXPECT_EQ(root["modelled_card"], modelled_card());
  EXPECT_TRUE(json::parse(to_json({}))["budget"].is_null());
}

TEST(PlanLines, AreThoseOfTheOpAndNotOfTheCallThatMadeItsArgument) {
  const auto inner = [](const Tensor& x) { return exp(x); };
  const auto outer = [&](const Tensor& x) { return sum(inner(x)); };
  const Plan planned = plan({.optimize = false}, outer, Spec{{4}});
  EXPECT_EQ(planned.kernels.back().line.line, planned.kernels.front().line.line + 1);
}

TEST(ProfileText, GroupsLikeKernelsWithTheSlowestFirst) {
  const std::string text = to_string(made_up_profile());
  EXPECT_TRUE(
      mentions(text, {"2.00 ms in 3 kernels on a card",
                      "2.00 ms   99.9%      2     1.00 ms   800.00 us    500.0    200.0     40.0%  cuBLASLt",
                      "2.00 ms   99.9%        2     1.60 ms     40.0%  block\n"}));
  EXPECT_LT(text.find("matmul"), text.find("</script>"));
  EXPECT_TRUE(throws<Error>([] { to_string(Profile{made_up_plan()}); }, {"0 times for 3 kernels"}));
}

TEST(ProfileScopes, IncludeThoseInsideThem) {
  Profile measured = made_up_profile();
  measured.plan.kernels[0].scope = "";
  measured.seconds = {1, 2, 4};
  std::vector<std::tuple<std::string, int64_t, double>> totals;
  for (const Profile::ScopeTotal& total : measured.by_scope())
    totals.emplace_back(total.scope, total.kernels, total.seconds);
  EXPECT_EQ(totals,
            (decltype(totals){{"block", 2, 6}, {"block.down", 1, 4}, {"block.up", 1, 2}, {"", 1, 1}}));
}

TEST(Traces, HaveASliceForEachKernelAndTheBytesInUse) {
  const TemporaryFolder folder;
  save_trace(folder / "trace.json", made_up_profile());
  const json root = json::parse(read_file(folder / "trace.json"));
  std::vector<double> durations;
  std::vector<int64_t> bytes;
  double end = -1;
  for (const json& event : root["traceEvents"]) {
    if (event["ph"] == "C") bytes.push_back(event["args"]["bytes"]);
    if (event["ph"] != "X") continue;
    EXPECT_GT(event["ts"], end);
    end = event["ts"].get<double>() + durations.emplace_back(event["dur"]);
  }
  EXPECT_EQ(durations, (std::vector<double>{2, 1000, 1000}));
  EXPECT_EQ(bytes, (std::vector{4_MiB + 1_KiB, 8_MiB, 9_MiB}));
  EXPECT_EQ(root["traceEvents"][4]["args"]["scope"], "block.up");
  EXPECT_DOUBLE_EQ(root["traceEvents"][4]["args"]["share of roofline"], 0.4);
  EXPECT_EQ(root["scopes"][0]["scope"], "block");
}

TEST(Pictures, KeepNamesFromEndingTheirData) {
  const TemporaryFolder folder;
  save_html(folder / "plan.html", made_up_profile());
  const std::string html = read_file(folder / "plan.html");
  const size_t start = html.find('>', html.find(R"(id="plan")")) + 1;
  const json data = json::parse(html.substr(start, html.find('<', start) - start));
  EXPECT_TRUE(data["kernels"][0]["name"].get<std::string>().starts_with("</script><!--"));
  EXPECT_TRUE(data["timings"]["scopes"].back()["scope"].get<std::string>().starts_with("</script><!--"));
  EXPECT_EQ(data["fullest"], 2);
  EXPECT_TRUE(throws<FormatError>([&] { save_html(folder / "no/plan.html", Plan{}); }, {"no/plan.html"}));
}

SNUG_SUITE(Profiles, each_device);

TEST_P(Profiles, AreOneReplayWithATimeForEachKernel) {
  const Tensor count = zeros({});
  const Tensor x = randn({200, 200});
  const auto step = [&](const Tensor& a) {
    count += 1;
    return sum(matmul(a, a));
  };
  const auto graph = Pool().capture(step, x);
  const Profile measured = profile(graph, x);
  EXPECT_EQ(count.item<int>(), 1);
  ASSERT_EQ(measured.seconds.size(), graph.plan().kernels.size());
  for (const double seconds : measured.seconds) EXPECT_GT(seconds, 0);
  EXPECT_EQ(measured.peak_bandwidth > 1e11, device().is_cuda());
  ASSERT_EQ(measured.roofline_seconds.size(), device().is_cuda() ? measured.seconds.size() : 0);
  for (const double seconds : measured.roofline_seconds) EXPECT_GT(seconds, 0);
  EXPECT_TRUE(mentions(to_string(measured), {"matmul", "report_test.cpp"}));
}

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// Reports one step of two, and then writes a dot.
void show_progress(const File& out, std::chrono::seconds patience) {
  detail::TerminalProgress("compiling", 2, out.get(), patience).advance();
  std::fputs(".", out.get());
  std::fflush(out.get());
}

TEST(Progress, ShowsOnlyOnATerminalAndOnlyWhenTheWorkIsSlow) {
  using namespace std::chrono_literals;
  const TemporaryFolder folder;
  show_progress({std::fopen((folder / "log").c_str(), "w"), std::fclose}, 0s);
  EXPECT_EQ(read_file(folder / "log"), ".");

  const File screen(fdopen(posix_openpt(O_RDWR | O_NOCTTY), "r"), std::fclose);
  if (!screen) GTEST_SKIP() << "it needs a pseudo-terminal";
  ASSERT_EQ(unlockpt(fileno(screen.get())), 0);
  const File terminal(fdopen(open(ptsname(fileno(screen.get())), O_WRONLY | O_NOCTTY), "w"), std::fclose);
  ASSERT_TRUE(terminal);
  const auto shown = [&](std::chrono::seconds patience) {
    show_progress(terminal, patience);
    std::string text;
    for (int c = 0; (c = std::fgetc(screen.get())) != '.' && c != EOF;) text += static_cast<char>(c);
    return text;
  };
  EXPECT_EQ(shown(3600s), "");
  EXPECT_EQ(shown(0s), "\rsnug: compiling 1/2\r" + std::string(19, ' ') + "\r");
}

}  // namespace
}  // namespace snug::test
