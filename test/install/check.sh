#!/usr/bin/env bash
# Installs Weft outside the checkout, moves it, and uses it there as an ordinary user.
#
#     check.sh BUILD_DIR tarball   from CPack's tarball; also the manual and every example
#     check.sh BUILD_DIR deb       from CPack's .deb, by dpkg, into a root of its own
#     check.sh BUILD_DIR git       from a clone of HEAD, by clang, without and with CUDA and verbs
set -euo pipefail
here=$(dirname "$(realpath "$0")")
checkout=$(realpath "$here/../..")
if [[ $# -ne 2 || ! $2 =~ ^(tarball|deb|git)$ ]]; then
    sed -n '2,/^set/s/^# \{0,1\}//p' "$0" >&2
    exit 2
fi
build=$(realpath "$1")
# shellcheck source=test/install/user.sh
source "$here/user.sh"
# shellcheck source=test/install/uses.sh
source "$here/uses.sh"

pack() {
    quietly cpack --config "$build/CPackConfig.cmake" -G "$1" -B "$scratch/packed"
}

move_and_use() {
    mv "$1" "$scratch/moved"
    prefix=$scratch/moved
    ! grep -rIlF -e "$checkout/" -e "$build/" -e "$1" "$prefix"/{bin,lib} ||
        fail "those files name a folder in which Weft no longer is"
    check_tools "$prefix/bin"
    check_mpi_job "$prefix/bin"
    check_wheel
    check_pkg_config
}

from_tarball() {
    pack TGZ
    tar -xf packed/weft-*.tar.gz
    move_and_use "$scratch"/weft-*
    check_manual
    check_ucx_packages
    check_examples
}

from_deb() {
    need dpkg dpkg-shlibdeps
    pack DEB
    local deb=(packed/weft_*.deb) root=$scratch/root strays

    expect '^libc6 \(>= [0-9.]+\)$' dpkg-deb --field "${deb[0]}" Depends
    if [[ -e $build/lib/weft/libweft_ib.so ]]; then
        expect '^libhwloc.*libibverbs1.*ibverbs-providers$' dpkg-deb --field "${deb[0]}" Recommends
    fi
    strays=$(dpkg-deb --fsys-tarfile "${deb[0]}" | tar -t | sed -E '\,/$|/weft/|/weft[^/]*$,d')
    [[ -z $strays ]] || fail "these could shadow another package's files: $strays"

    # With a copy of this system's list of packages, dpkg checks the dependencies for real.
    mkdir -p "$root"/var/lib/dpkg/{info,updates}
    dpkg-query --status >"$root/var/lib/dpkg/status"
    local dpkg=(env PATH="$PATH:/usr/sbin:/sbin" dpkg --root="$root" --log=/dev/null
        --force-not-root --no-triggers --path-include='*')
    quietly "${dpkg[@]}" --install "${deb[0]}"
    prefix=$root/opt/weft
    [[ -e $root/usr/share/man/man7/weft.7 ]] || fail "man would not find the manual"
    check_mpi_job "$root/usr/bin"

    cp -a "$prefix" copy
    quietly "${dpkg[@]}" --remove weft
    [[ -z $(find "$root" -name '*weft*') ]] || fail "removing it left: $(find "$root" -name '*weft*')"
    move_and_use "$scratch/copy"
}

# build_clone ON|OFF
build_clone() {
    quietly as_user cmake -S clone -B clone/build -DCMAKE_C_COMPILER=clang -DWEFT_WERROR=ON \
        -DCMAKE_BUILD_TYPE=Release -DWEFT_TESTS=OFF -DWEFT_CUDA="$1" -DWEFT_VERBS="$1"
    quietly as_user cmake --build clone/build --parallel "$(nproc)"
    quietly as_user cmake --install clone/build --prefix "$scratch/modules-$1"
}

from_git() {
    need git clang
    [[ $(git -C "$checkout" rev-parse --show-toplevel) == "$checkout" ]] ||
        skip "these sources are not a git checkout of this user's"
    quietly git clone "file://$checkout" clone
    give_to_user clone
    build_clone OFF
    build_clone ON
    rm -rf clone

    expect 'Build: .*Clang.*WEFT_VERBS is off.*WEFT_CUDA is off' modules-OFF/bin/weft_info -v
    [[ ! -e modules-OFF/lib/weft ]] || fail "a module that was left out is installed"
    local module
    for module in "$build"/lib/weft/*.so; do
        [[ ! -e $module || -e modules-ON/lib/weft/${module##*/} ]] || fail "no ${module##*/}"
    done
    move_and_use "$scratch/modules-OFF"
}

enter_own_network "$@"
enter_scratch
"from_$2"
