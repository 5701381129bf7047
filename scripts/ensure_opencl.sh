#!/bin/sh
# Installs PoCL, an OpenCL driver for CPUs, if no device works and apt can be used.
# Usage: ensure_opencl.sh PYTHON
python=$1

device_works() {
    "$python" -c 'import sys, graphkit; sys.exit(not any(d.works for d in graphkit.devices()))'
}

device_works && exit 0

if [ "$(id -u)" = 0 ]; then
    as_root=""
elif command -v sudo >/dev/null && { [ -t 0 ] || sudo -n true 2>/dev/null; }; then
    as_root="sudo"
else
    as_root="unavailable"
fi

if command -v apt-get >/dev/null && [ "$as_root" != unavailable ]; then
    echo "No OpenCL device works, so installing Debian's pocl-opencl-icd with apt."
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq pocl-opencl-icd
    device_works && exit 0
fi
echo "No OpenCL device works, so graphkit will run on numpy. docs/opencl.md covers drivers."
