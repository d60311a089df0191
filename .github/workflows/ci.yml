name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Hosted runners have no GPU. The toolkit is there so that the kernels are compiled, and run on the emulator.
  test:
    runs-on: ubuntu-latest
    container: nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04
    timeout-minutes: 60
    steps:
      - run: apt-get update -qq && apt-get install -qq -y git cmake ninja-build libopenmpi-dev python3-venv
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: python3 -m venv .deps/python && .deps/python/bin/pip install -q --no-cache-dir -r .ci/requirements.txt
      - run: SNUG_CMAKE_FLAGS=-DPython3_EXECUTABLE=$PWD/.deps/python/bin/python ./dev test
