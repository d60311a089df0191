// convert FROM TO: loads .npy or safetensors and saves either, for compare_files.py. An .npy holds tensor
// "x".

#include <snug/io.h>

int main(int argc, char** argv) try {
  using namespace snug;
  if (argc != 3) throw Error("usage: convert FROM TO");
  const std::string from = argv[1];
  const std::string to = argv[2];
  set_default_device(Device::best());
  const bool from_npy = from.ends_with(".npy");
  const TensorMap tensors = from_npy ? TensorMap{{"x", load_npy(from)}} : load_safetensors(from);
  if (to.ends_with(".npy")) {
    save_npy(to, tensors.at("x"));
  } else {
    save_safetensors(to, tensors, from_npy ? Metadata{} : load_safetensors_metadata(from));
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
