#!/bin/sh
# Install Mesa's Vulkan driver, which runs in software, unless this machine has a Vulkan driver already.
set -eu
ls /usr/share/vulkan/icd.d/*.json >/dev/null 2>&1 && exit
[ "$(id -u)" -eq 0 ] || { echo "as root, run: apt-get install mesa-vulkan-drivers libvulkan1" >&2; exit 1; }
apt-get update -qq
apt-get install -y -qq --no-install-recommends mesa-vulkan-drivers libvulkan1 >/dev/null
