#!/usr/bin/env bash
# Prints the folder that holds the soft-RoCE guest's kernel and initial RAM disk, and makes them the
# first time. The kernel is Debian's, downloaded and unpacked but not installed.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/../.."
source tools/packages.sh
PATH=$PATH:/usr/sbin:/sbin

modules=(virtio_pci virtio_console 9pnet_virtio 9p overlay crc32_generic rdma_rxe rdma_ucm veth
    dummy 8021q bonding)

unpack_kernel() {
    local package
    package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
    if [[ -z $package ]]; then
        echo "apt knows no linux-image-amd64: this is not Debian, or it needs apt-get update" >&2
        return 1
    fi
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"
    dpkg-deb --extract ./*.deb package
    [[ -e package/lib ]] || ln -s usr/lib package/lib
}

# Copies the modules and those they need into the RAM disk, and lists them in the order of loading.
gather_modules() {
    local release module
    release=$(basename package/lib/modules/*)
    depmod --basedir package "$release"
    modprobe --dirname "$PWD/package" --set-version "$release" --config /dev/null --show-depends \
        --all "${modules[@]}" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            cp "$module" disk/modules
            basename "$module"
        done >disk/modules/order
}

make_image() (
    boot_script=$PWD/test/ib/guest_boot.sh
    mkdir -p "$1"/work/disk/{bin,modules,host,scratch}
    cd "$1/work"
    if ldd "$(type -P busybox)" &>/dev/null; then
        echo "the RAM disk needs the busybox of the package busybox-static" >&2
        exit 1
    fi
    unpack_kernel
    gather_modules
    cp "$(type -P busybox)" disk/bin
    install "$boot_script" disk/init
    (cd disk && find . | cpio --create --format=newc --quiet) >../initrd
    cp package/boot/vmlinuz-* ../kernel
    rm -rf "$1/work"
)

# Tests that start together wait for the first to finish making it.
mkdir -p "$cache"
exec {lock}>"$cache/guest.lock"
flock --wait 600 $lock
cached guest make_image "${modules[@]}" "$(cksum <test/ib/guest_boot.sh)" >&2
echo "$cache/guest"
