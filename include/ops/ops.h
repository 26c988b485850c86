/* libops: deep-learning operators for CPUs and NVIDIA GPUs. This header includes the whole API. */
#ifndef OPS_OPS_H
#define OPS_OPS_H

#include <ops/act.h>
#include <ops/act_backward.h>
#include <ops/attention.h>
#include <ops/attention_backward.h>
#include <ops/backend.h>
#include <ops/call.h>
#include <ops/case.h>
#include <ops/context.h>
#include <ops/conv.h>
#include <ops/conv_backward.h>
#include <ops/conv_chain.h>
#include <ops/elementwise.h>
#include <ops/epilogue.h>
#include <ops/gemm.h>
#include <ops/judge.h>
#include <ops/norm.h>
#include <ops/norm_backward.h>
#include <ops/pool.h>
#include <ops/pool_backward.h>
#include <ops/quantize.h>
#include <ops/reduce.h>
#include <ops/resize.h>
#include <ops/softmax.h>
#include <ops/softmax_backward.h>
#include <ops/status.h>
#include <ops/tensor.h>
#include <ops/tuning.h>

#endif
