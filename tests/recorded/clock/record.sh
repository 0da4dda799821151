#!/bin/bash
# On a GPU with PyTorch: record.sh FOLDER, where the folder is named after the GPU's model, as `h100` is.
set -e
here=$(dirname "$0")
mkdir -p "$1"
program=$(mktemp)
nvcc -std=c++17 -arch=native -O2 "$here/streams.cu" -o "$program"
"$program" > "$1/streams.json"
python "$here/profiled.py" > "$1/profiled.json"
python "$here/libraries.py" > "$1/libraries.jsonl"
