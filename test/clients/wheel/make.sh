#!/usr/bin/env bash
# usage: make.sh FOLDER HASH   lays out two wheels there as auditwheel does, and programs that use them
# shellcheck disable=SC2016 # $ORIGIN is for the loader.
set -eu
here=$(dirname "$(realpath "$0")")
mkdir -p "$1"/{first,first.libs,second}
cd "$1"
ucp=libucp-$2.so.0.0.0 ucs=libucs-$2.so.0.0.0

build() {
    "${CC:-cc}" -D_GNU_SOURCE -fPIC -Wl,--no-as-needed,-rpath-link,first:first.libs -o "$@"
}

library() {
    build "$@" -shared "-Wl,-soname,${1##*/}"
}

library "first.libs/$ucs" "$here/bundled_ucx.c"
library "first.libs/$ucp" "$here/bundled_ucx.c" "first.libs/$ucs" '-Wl,-rpath,$ORIGIN'
library first/libclient.so "$here/client.c" first.libs/{"$ucp","$ucs"} \
    '-Wl,--enable-new-dtags,-rpath,$ORIGIN/../first.libs'
library first/libneeds_more.so -DNEEDS_MORE "$here/client.c" first.libs/{"$ucp","$ucs"} \
    '-Wl,-rpath,$ORIGIN/../first.libs'

# The second wheel reaches UCX through the first, and its helper inherits the path to that.
library second/libhelper.so first/libclient.so
library second/extension.so second/libhelper.so \
    '-Wl,--disable-new-dtags,-rpath,/nowhere:$ORIGIN:${ORIGIN}/../first'

# Its helper has no path to the client, and counts on its having been loaded.
library second/diamond.so second/libhelper.so first/libclient.so \
    '-Wl,--enable-new-dtags,-rpath,$ORIGIN:$ORIGIN/../first'

build fork "$here/fork.c" -ldl -pthread
build load_by_rpath "$here/load.c" -ldl '-Wl,--disable-new-dtags,-rpath,$ORIGIN/first'
build load "$here/load.c" -ldl '-Wl,--enable-new-dtags,-rpath,$ORIGIN/first'
build linked "$here/load.c" -ldl first/libclient.so '-Wl,-rpath,$ORIGIN/first'
