#!/bin/sh
# Stands in for a training run: BATCH PRECISION. It fails if its GPU is already in use.
mkdir "busy-$CUDA_VISIBLE_DEVICES" || exit 9
echo "SEEN $1|$2|$CUDA_VISIBLE_DEVICES|$TF_XLA_FLAGS|$NVIDIA_TF32_OVERRIDE"
sleep 0.2
rmdir "busy-$CUDA_VISIBLE_DEVICES"
[ "$1$2$TF_XLA_FLAGS$NVIDIA_TF32_OVERRIDE" = 2mixed0 ] && kill -SEGV $$
echo "Img/s: 0.0"
echo "done, throughput: $1.5"
