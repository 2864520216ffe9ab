#!/bin/bash
# Runs the sampler against a live cgroup v2 kernel under QEMU, with no network, and writes capture.json.
#
#   capture.sh VMLINUZ SITE_PACKAGES
#
# VMLINUZ is from Debian's linux-image-cloud-amd64. SITE_PACKAGES holds msgspec for the system's python3.
# Needs qemu-system-x86, busybox-static and cpio. It takes about a minute.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT
image=$work/image python=$(realpath /usr/bin/python3)
library=/usr/lib/$(basename "$python")

mkdir -p "$image"/{app,bin,dev,proc,sys,tmp}
cp /bin/busybox "$image/bin/"
cp -r "$here/guest.py" "$2/msgspec" "$here"/../../../{agent/nodetide_agent,runtime/nodetide_runtime,schemas/nodetide_schemas} "$image/app/"
cp -rL --parents "$python" $(ldd "$python" "$2"/msgspec/*.so | grep -v ":$" | grep -o "/[^ ]*" | sort -u) "$image"
tar -c --exclude=test --exclude='config-*' -C / "${library#/}" | tar -x -C "$image"
cat >"$image/init" <<EOF
#!/bin/busybox sh
/bin/busybox --install /bin
mount -t proc proc /proc && mount -t sysfs sysfs /sys && mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
stty -F /dev/ttyS1 raw
$python /app/guest.py >/dev/ttyS1
sleep 1 && poweroff -f
EOF
chmod +x "$image/init"
(cd "$image" && find . | cpio --quiet -o -H newc) >"$work/initramfs"

qemu-system-x86_64 -m 768 -smp 2 -nic none -display none -no-reboot -monitor none \
    -kernel "$1" -initrd "$work/initramfs" -append 'console=ttyS0 quiet panic=-1' \
    -serial stdio -serial "file:$work/capture.json" </dev/null
python3 -m json.tool --indent 1 "$work/capture.json" "$here/capture.json"
