#!/bin/sh
# On an H100 or an H200: record what each probe prints, into a folder.
set -e
cd "$(dirname "$0")"
for source in *.cu; do
  nvcc -w -arch=sm_90 -cudart shared "$source" -o /tmp/probe -lcuda -ldl
  timeout 120 /tmp/probe > "$1/${source%.cu}.gpu.txt"
done
