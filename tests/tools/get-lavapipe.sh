#!/bin/sh
# Install a Vulkan driver in software into DIR. The WebGPU provider does not take that of Debian 12.
set -eu
[ -e "$1/share/vulkan/icd.d" ] && exit
micromamba create --yes --quiet --prefix "$(realpath -m "$1")" -c conda-forge mesa-lavapipe libvulkan-loader
