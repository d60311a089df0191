#pragma once

#include <snug/snug.h>

#include <array>
#include <chrono>
#include <set>

#include "images/image_folder.h"
#include "images/image_stream.h"
#include "models/resnet.h"

namespace example {

/// On the device. A batch that is not full has the label `cross_entropy` ignores in its last rows.
struct ImageBatch {
  snug::Tensor pixels;
  snug::Tensor labels;
};

struct ImageBatchOptions {
  int64_t size = 128;
  int64_t threads = std::max<int64_t>(std::thread::hardware_concurrency(), 1);
  int64_t seed = 0;
};

/// Decodes and crops files on several threads, and uploads them while the device works on the batch before.
/// A file that is no image is named once on stderr, and skipped.
class ImageBatches {
 public:
  ImageBatches(std::vector<LabelledFile> files, ResNetConfig config, const ImageBatchOptions& options);

  /// Starts an epoch of training: random crops, in an order that depends on `epoch` and the seed alone.
  void shuffle(int64_t epoch);
  /// Starts a pass over the centre crops, in the files' order.
  void rewind();
  /// Empty after the last. In training each is full, as batch norm would learn from the padding: the last is
  /// filled with further crops. Throws snug::FormatError if no file of a class is an image.
  std::optional<ImageBatch> next();

  int64_t files() const { return std::ssize(files_); }
  snug::Spec pixels_spec() const { return buffers_[0].on_device.pixels.spec(); }
  snug::Spec labels_spec() const { return buffers_[0].on_device.labels.spec(); }
  /// How long `next` has waited for the threads.
  double seconds_waited() const { return waited_.count(); }

 private:
  struct Buffer {
    ImageBatch pinned;
    ImageBatch on_device;
  };

  void start(std::optional<int64_t> epoch);
  const LabelledFile& file_at(int64_t number) const { return files_[order_[number % files()]]; }
  std::optional<Image> next_image();

  std::vector<LabelledFile> files_;
  ResNetConfig config_;
  ImageBatchOptions options_;
  std::array<Buffer, 2> buffers_;
  snug::Stream uploads_{snug::default_device()};
  std::set<std::string> skipped_;
  /// For each class, its files that have not been skipped.
  std::vector<int64_t> remaining_;
  std::chrono::duration<double> waited_{};
  std::vector<size_t> order_;
  int64_t batches_left_ = 0;
  /// Last, as its threads read the rest.
  std::optional<ImageStream> images_;
};

}  // namespace example
