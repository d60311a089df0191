#pragma once

// All of snug.

#include <snug/attention.h>
#include <snug/autograd.h>
#include <snug/buckets.h>
#include <snug/cached_attention.h>
#include <snug/conv.h>
#include <snug/create.h>
#include <snug/debug.h>
#include <snug/fft.h>
#include <snug/fit.h>
#include <snug/index.h>
#include <snug/io.h>
#include <snug/json_text.h>
#include <snug/loss.h>
#include <snug/matmul.h>
#include <snug/memory.h>
#include <snug/nn.h>
#include <snug/normalize.h>
#include <snug/op.h>
#include <snug/optim.h>
#include <snug/pointwise.h>
#include <snug/pool.h>
#include <snug/random.h>
#include <snug/reduce.h>
#include <snug/report.h>
#include <snug/safetensors_reader.h>
#include <snug/sampling.h>
#include <snug/settings.h>
#include <snug/sort.h>
#include <snug/stream.h>
#include <snug/tensor.h>
#include <snug/verify.h>
#include <snug/views.h>
