#!/bin/busybox sh
# shellcheck shell=sh
# The soft-RoCE guest's first program, in its RAM disk: makes the host's files the root, and hands
# over to guest_init.sh. The kernel's command line names the folder of this run.
set -eu
/bin/busybox --install -s /bin
export PATH=/bin

while read -r module; do
    insmod "/modules/$module"
done </modules/order

mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs dev /host/dev
mkdir /host/dev/pts /host/dev/shm
mount -t devpts pts /host/dev/pts
mount -t tmpfs shm /host/dev/shm
mount -t tmpfs run /host/run
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr

# An overlay, as builds live in the host's /tmp too.
mount -t tmpfs scratch /scratch
mkdir -m 1777 /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host/tmp,upperdir=/scratch/upper,workdir=/scratch/work tmp /host/tmp

# Not chroot, under which the kernel refuses user namespaces.
exec switch_root /host /bin/bash "${run:?}/init"
