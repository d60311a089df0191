#include "gemm/matvec_source.h"

#include "codegen/writer.h"

namespace snug::gemm {
namespace {

using codegen::Slot;
using codegen::Subkernel;
using loop::Access;

/// Its body is that of an `epilogue` for matvec.cuh, at row `r` and column `c`.
Subkernel epilogue_subkernel(const Matvec& matvec) {
  const codegen::Plane plane(matvec.after.loop, {true, false});
  codegen::Writer out(plane);
  const codegen::Lanes one{codegen::Direction::columns, 1};
  const std::vector<Access>& inputs = matvec.after.loop.inputs;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!out.is_loaded(i) || !matvec.after.places[i]) continue;
    out.line("Vec<{}, 1> x{};", inputs[i].dtype, i);
    out.load(i, fmt::format("x{}", i), one);
  }
  out.line("return [=](const Vec<f32, parts>& sums) {{");
  out.compute_and_store(one, [&](int i) {
    const std::optional<int64_t> slice = matvec.fused.slice_of(inputs[i]);
    return slice ? fmt::format("sums[{}]", *slice) : fmt::format("x{}[0]", i);
  });
  out.line("}};");
  return out.finish({});
}

}  // namespace

MatvecSource::MatvecSource(const Matvec& matvec) : matvec_(matvec) {
  epilogue_ = adopt(epilogue_subkernel(matvec), matvec.after);
}

std::string MatvecSource::slot(Slot slot) {
  slots_.push_back(slot);
  return fmt::format("parameters.slots[{}]", slots_.size() - 1);
}

std::string MatvecSource::scales() {
  // They follow the inputs of the vectors.
  return matvec_.is_q4()
             ? fmt::format("global_pointer<u16>({})", input(1 + std::ssize(matvec_.before.places)))
             : "nullptr";
}

std::string MatvecSource::scale_strides() const {
  const Strides strides = matvec_.is_q4() ? matvec_.fused.core.inputs[2].strides() : Strides{0, 0};
  return fmt::format("constexpr i64 scale_row_stride = {}, scale_part_stride = {};\n", strides[1],
                     matvec_.parts() > 1 ? strides[0] : 0);
}

std::string MatvecSource::adopt(const Subkernel& subkernel, const loop::Fused::Spliced& from) {
  const size_t first = slots_.size();
  for (Slot own : subkernel.slots) {
    if (own.kind == Slot::Kind::input || own.kind == Slot::Kind::immediate)
      own.value = static_cast<int64_t>(from.places[own.value].value_or(0));
    slots_.push_back(own);
  }
  return fmt::format("  constexpr u32 first_slot = {};\n{}", first, subkernel.body);
}

std::string MatvecSource::hints() {
  std::string text;
  // Weights such as a norm's have left the caches since the last token.
  for (const auto& [loop, places] : {matvec_.before, matvec_.after}) {
    for (size_t i = 0; i < places.size(); ++i) {
      const Access& operand = loop.inputs[i];
      if (!places[i] || !operand.storage->is_addressed() || operand.strides != Strides{0, 1}) continue;
      text += fmt::format("  warm({}, {});\n", input(static_cast<int64_t>(*places[i])),
                          std::min<int64_t>(operand.traffic(loop.shape), 1_MiB));
    }
  }
  return text;
}

codegen::SlotKernel MatvecSource::load(const std::string& head, const std::string& rest,
                                       const jit::Grid& grid, const Target& target) const {
  const Strides& strides = matvec_.matrix.strides();
  const std::string text = fmt::format(
      "{}using T = {};\n"
      "using Weight = {};\n"
      "constexpr int k_size = {}, parts = {};\n"
      "constexpr i64 row_stride = {}, part_stride = {};\n"
      "{}{}"
      "DEVICE auto epilogue(const Parameters& parameters, u32 r, u32 c) {{\n{}}}\n"
      "{}",
      jit::no_contraction, matvec_.dtype(), matvec_.matrix.dtype(), matvec_.k(), matvec_.parts(), strides[1],
      matvec_.parts() > 1 ? strides[0] : 0, head, codegen::declare_parameters(slots_.size()), epilogue_,
      rest);
  return {jit::load(text, target)->kernel("matvec"), grid, slots_, jit::index_fault_address(target)};
}

std::unique_ptr<Launch> MatvecSource::prepare(const std::string& head, const std::string& rest,
                                              const jit::Grid& grid, const Target& target) const {
  return jit::make_launch(
      [kernel = load(head, rest, grid, target)](const Addresses& at) { kernel.launch(at); });
}

Vectors place_vectors(const Matvec& matvec, MatvecSource& source, int threads, int64_t padding) {
  if (!matvec.is_staged()) {
    return {fmt::format("global_pointer<T>({}) + i64(block) * group * vector_stride", source.input(1)),
            matvec.before.loop.inputs[0].strides[0]};
  }
  const int64_t item = itemsize(matvec.dtype());
  const int64_t row_bytes = round_up(matvec.k() * item, 128) + padding;
  loop::Loop loop = matvec.before.loop;
  loop.outputs[0].strides[0] = matvec.count() > 1 ? row_bytes / item : 0;
  const codegen::Subkernel rows =
      codegen::shared_rows_subkernel(loop, threads, static_cast<int>(matvec.group()));
  const std::string address = fmt::format("dynamic_shared<T>({})", rows.grid.shared_bytes);
  return {address, row_bytes / item,
          fmt::format("  T* const out0 = {} - i64(block) * group * vector_stride;\n{}  __syncthreads();\n",
                      address, source.adopt(rows, matvec.before)),
          rows.grid.shared_bytes + matvec.group() * row_bytes};
}

}  // namespace snug::gemm
