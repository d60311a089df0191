#include "fft/fused/elementwise.h"

#include <algorithm>

namespace snug::fourier {

using Code = loop::Instruction::Code;

Elementwise Elementwise::before(DType dtype) {
  Elementwise side;
  side.tensors_ = 1;
  side.program_.results = {side.load(0, dtype)};
  return side;
}

Elementwise Elementwise::after(DType real, DType dtype) {
  Elementwise side;
  const int result = side.load(convolved, real);
  side.program_.results = {dtype == real ? result : side.program_.add({Code::cast, dtype, {result}})};
  return side;
}

double Elementwise::inner_rounding() const {
  double rounding = 0;
  for (int id = 0; id < std::ssize(program_.code); ++id) {
    const loop::Instruction& instruction = program_.code[id];
    if (id != program_.results[0] && instruction.code != Code::load) {
      rounding = std::max(rounding, epsilon(instruction.dtype));
    }
  }
  return rounding;
}

int Elementwise::load(int input, DType dtype) { return program_.add({Code::load, dtype, {}, input}); }

int Elementwise::append(const loop::Program& program, const std::function<int(int, DType)>& input) {
  std::vector<int> ids;
  for (loop::Instruction instruction : program.code) {
    for (int& arg : instruction.args) arg = ids[arg];
    ids.push_back(instruction.code == Code::load ? input(instruction.input, instruction.dtype)
                                                 : program_.add(instruction));
  }
  return ids[program.results[0]];
}

Elementwise Elementwise::with_producer(int input, const loop::Loop& producer) const {
  const int added = static_cast<int>(producer.inputs.size()) - 1;
  Elementwise side;
  side.tensors_ = tensors_ + added;
  side.names_ = producer.names;
  side.names_.insert(side.names_.end(), names_.begin(), names_.end());
  const int produced =
      side.append(producer.program, [&](int i, DType dtype) { return side.load(input + i, dtype); });
  side.program_.results = {side.append(program_, [&](int i, DType dtype) {
    return i == input ? produced : side.load(i > input ? i + added : i, dtype);
  })};
  return side;
}

Elementwise Elementwise::with_consumer(const loop::Loop& consumer, int input) const {
  Elementwise side = *this;
  side.tensors_ += static_cast<int>(consumer.inputs.size()) - 1;
  side.names_.insert(side.names_.end(), consumer.names.begin(), consumer.names.end());
  side.program_.results = {side.append(consumer.program, [&](int i, DType dtype) {
    return i == input ? program_.results[0] : side.load(tensors_ + (i > input ? i - 1 : i), dtype);
  })};
  return side;
}

void Elementwise::evaluate(std::span<const Tensor> tensors, const Tensor& result,
                           const Tensor& output) const {
  loop::Loop loop{.names = names_,
                  .shape = output.shape(),
                  .reduced = std::vector<bool>(output.ndim()),
                  .outputs = {loop::Access::of(output)},
                  .program = program_};
  for (const Tensor& t : tensors) loop.inputs.push_back(loop::Access::of(t));
  if (result.defined()) loop.inputs.push_back(loop::Access::of(result));
  for (loop::Instruction& instruction : loop.program.code) {
    if (instruction.input == convolved) instruction.input = tensors_;
  }
  const Node node = loop.to_node({});
  node.op->reference(node);
}

}  // namespace snug::fourier
