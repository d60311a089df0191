#include "fft/block_transform.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "codegen/writer.h"

namespace snug::fourier {
namespace {

using codegen::Slot;

/// A tile of so many complex points fits in any card's shared memory.
constexpr int64_t most_points = 4096;
constexpr int64_t points_per_thread = 16;

/// Odd ones first, as the first stage writes with its radix for a stride. Empty if a factor is too large.
std::vector<int64_t> radices_of(int64_t points) {
  std::vector<int64_t> radices;
  for (const int64_t prime : {13, 11, 7, 5, 3}) {
    for (; points % prime == 0; points /= prime) radices.push_back(prime);
  }
  if (!std::has_single_bit(static_cast<uint64_t>(points))) return {};
  int64_t bits = std::countr_zero(static_cast<uint64_t>(points));
  for (int64_t stages = ceil_div(bits, 4); stages > 0; bits -= ceil_div(bits, stages), --stages)
    radices.push_back(int64_t{1} << ceil_div(bits, stages));
  return radices;
}

/// Whether neighbouring rows are closer in memory than a row's elements.
bool has_close_rows(const Shape& shape, const Strides& strides) {
  for (size_t axis = shape.size() - 1; axis-- > 0;) {
    if (shape[axis] > 1) return strides[axis] != 0 && std::abs(strides[axis]) < std::abs(strides.back());
  }
  return false;
}

struct Rows {
  Rows(const Transform& transform, const Tensor& input)
      : size(transform.sizes[0]),
        given(std::min(input.shape(-1), transform.input_sizes()[0])),
        is_real(transform.kind == Kind::real_forward || transform.kind == Kind::real_inverse),
        is_inverse(transform.kind == Kind::inverse || transform.kind == Kind::real_inverse),
        is_halved(is_real && size % 2 == 0 && size > 2 && (is_inverse || given % 2 == 0)),
        points(is_halved ? size / 2 : size) {}

  int64_t size, given;
  bool is_real, is_inverse, is_halved;
  int64_t points;
};

/// The kernel's `roots`, rounded from doubles.
std::string roots_table(const Rows& rows, const std::vector<int64_t>& radices) {
  std::string text;
  const auto add = [&](int64_t numerator, int64_t denominator) {
    const double angle =
        -2 * std::numbers::pi * static_cast<double>(numerator) / static_cast<double>(denominator);
    // Whole quarter turns are exact.
    const auto part = [&](double value) {
      return 4 * numerator % denominator == 0 ? std::round(value) : value;
    };
    text += fmt::format("{{{:.9e}f, {:.9e}f}},\n", part(std::cos(angle)), part(std::sin(angle)));
  };
  for (int64_t k = 0; rows.is_halved && k <= rows.points; ++k) add(k, rows.size);
  for (int64_t done = 1; const int64_t radix : radices) {
    // An even radix takes the powers of two alone.
    for (int64_t power = 1; done > 1 && power < radix; power += radix % 2 == 0 ? power : 1) {
      for (int64_t j = 0; j < done; ++j) add(power * j, done * radix);
    }
    done *= radix;
  }
  return text.empty() ? "{}" : text;
}

/// The kernel's `read` or `write`, which moves `count` neighbours in a row. Its parameters join `slots`.
std::string spliced(const loop::Fused::Spliced& side, bool is_write, int count, std::vector<Slot>& slots) {
  const loop::Loop& loop = side.loop;
  std::vector<bool> is_row(loop.shape.size(), true);
  is_row.back() = false;
  const codegen::Plane plane(loop, is_row);
  codegen::Writer out(plane, is_write);
  const codegen::Lanes lanes{codegen::Direction::columns, count};
  out.line("const Index r = row, c = column;");
  out.line("const bool active = true;");
  for (int i = 0; i < std::ssize(loop.inputs); ++i) {
    if (!out.is_loaded(i) || !side.places[i]) continue;
    out.line("Vec<{}, {}> x{};", loop.inputs[i].dtype, count, i);
    out.load(i, fmt::format("x{}", i), lanes);
  }
  const auto loaded = [&](int i) {
    return side.places[i] ? fmt::format("x{}[l]", i)
                          : fmt::format("cast<{}>(values[l])", loop.inputs[i].dtype);
  };
  if (is_write) {
    out.compute_and_store(lanes, loaded);
  } else {
    out.line("Vec<c64, {}> values;", count);
    out.unroll("l", count);
    for (int id = 0; id < std::ssize(loop.program.code); ++id) {
      out.line("const {} v{} = {};", loop.program.code[id].dtype, id,
               out.value(id, lanes, loaded, [](int arg) { return fmt::format("v{}", arg); }));
    }
    out.line("values[l] = cast<c64>(v{});", loop.program.results[0]);
    out.close();
    out.line("return values;");
  }

  const codegen::Subkernel body = out.finish({});
  const size_t first = slots.size();
  for (Slot slot : body.slots) {
    if (slot.kind == Slot::Kind::input || slot.kind == Slot::Kind::immediate)
      slot.value = static_cast<int64_t>(side.places[slot.value].value_or(0));
    slots.push_back(slot);
  }
  return fmt::format(
      "DEVICE auto {}(const Parameters& parameters, u64 row, u32 column{}) {{\n  constexpr u32 first_slot = "
      "{};\n{}}}\n",
      is_write ? "write" : "read", is_write ? ", const c64* values" : "", first, body.body);
}

}  // namespace

bool suits_blocks(const Transform& transform, const Tensor& input) {
  const Rows rows(transform, input);
  // A tile of strided rows needs a few, to use whole sectors.
  const int64_t most = has_close_rows(input.shape(), input.strides()) ? most_points / 2 : most_points;
  return rows.points <= most && !radices_of(rows.points).empty();
}

std::unique_ptr<Launch> prepare_in_blocks(const Transform& transform, const loop::Fused& fused,
                                          const Target& target) {
  const Rows rows(transform, fused.core.inputs[0]);
  const loop::Fused::Spliced reader = fused.reader(0), writer = fused.writer();
  const auto traffic = [&](const loop::Access& input) { return input.traffic(reader.loop.shape); };
  const bool loads_rows =
      has_close_rows(reader.loop.shape, std::ranges::max(reader.loop.inputs, {}, traffic).strides);
  const bool stores_rows = has_close_rows(writer.loop.shape, writer.loop.outputs[0].strides);

  const auto pitch_for = [&](int64_t tile_rows) {
    const int64_t gaps = tile_rows % 16 == 0 ? 0 : rows.points / 16;
    return (rows.points + gaps + (rows.is_halved && rows.is_inverse ? 1 : 0)) | 1;
  };
  const auto bytes_for = [&](int64_t tile_rows) { return tile_rows * pitch_for(tile_rows) * itemsize(c64); };
  int64_t tile_rows = std::max<int64_t>(most_points / 2 / rows.points, 1);
  if (16 * rows.points <= most_points) {
    tile_rows = round_up(tile_rows, 16);
  } else if (loads_rows || stores_rows) {
    tile_rows = static_cast<int64_t>(std::bit_floor<uint64_t>(2 * most_points / rows.points));
  }
  while (tile_rows > 1 && bytes_for(tile_rows) > target.gpu.shared_memory_per_block) tile_rows /= 2;
  const auto threads = static_cast<int>(round_up(ceil_div(tile_rows * rows.points, points_per_thread), 32));

  const int64_t count = element_count(writer.loop.shape) / writer.loop.shape.back();
  std::vector<Slot> slots = {
      {Slot::Kind::number, count},
      {Slot::Kind::number, std::bit_cast<uint32_t>(static_cast<float>(transform.scale))}};
  std::string sides = spliced(reader, false, rows.is_halved && !rows.is_inverse ? 2 : 1, slots);
  sides += spliced(writer, true, rows.is_halved && rows.is_inverse ? 2 : 1, slots);
  const std::vector<int64_t> radices = radices_of(rows.points);
  const std::string source = fmt::format(
      "{}{}namespace fft {{ using Real = f32; }}\n#include \"fft/kernels/complex.cuh\"\n"
      "namespace fft {{\n"
      "constexpr int size = {}, given = {}, tile_rows = {}, threads = {}, pitch = {};\n"
      "constexpr bool is_real = {}, is_inverse = {}, halved = {}, loads_rows = {}, stores_rows = {};\n"
      "__device__ const Complex roots[] = {{\n{}}};\n"
      "}}\n"
      "namespace sides {{\n{}}}\n"
      "#include \"fft/kernels/block_transform.cuh\"\n"
      "extern \"C\" __global__ void __launch_bounds__(fft::threads, {}) fft_rows(const __grid_constant__ "
      "Parameters parameters) {{\n"
      "  fft::transform_tile<{}, {}>(parameters, parameters.slots[0], "
      "bit_cast<f32>(parameters.slots[1]));\n}}\n",
      jit::no_contraction, codegen::declare_parameters(slots.size()), rows.size, rows.given, tile_rows,
      threads, pitch_for(tile_rows), rows.is_real, rows.is_inverse, rows.is_halved, loads_rows, stores_rows,
      roots_table(rows, radices), sides, 1024 / threads, count <= INT32_MAX ? "u32" : "u64",
      fmt::join(radices, ", "));
  const codegen::SlotKernel kernel{jit::load(source, target)->kernel("fft_rows"),
                                   {ceil_div(count, tile_rows), threads, bytes_for(tile_rows)},
                                   slots,
                                   jit::index_fault_address(target)};
  return jit::make_launch([kernel](const Addresses& at) { kernel.launch(at); });
}

}  // namespace snug::fourier
