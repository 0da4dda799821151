#!/bin/sh
# On an H100 or an H200: record what each probe of the libraries prints, into a folder. cuBLAS's own complaints are left out.
set -e
cd "$(dirname "$0")"
record() {
  output=$1
  shift
  timeout 120 env "$@" > "$output.raw" || echo "$* failed" >&2
  grep -v '^ \*\*' "$output.raw" > "$output"
  rm "$output.raw"
}
for source in library_*.py; do
  [ "$source" = library_probe.py ] || record "$1/${source%.py}.gpu.txt" python "$source" &
done
for value in 0 1; do
  record "$1/library_override_$value.gpu.txt" NVIDIA_TF32_OVERRIDE=$value python library_rounding.py factors &
done
record "$1/libraries.gpu.jsonl" python libraries.py &
wait
