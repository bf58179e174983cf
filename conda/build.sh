#!/usr/bin/env bash
# rattler-build runs this, with the recipe's requirements in $PREFIX.
# shellcheck disable=SC2016 # The loader expands $ORIGIN.
set -eu

# hwloc brings GNU libiconv, whose header would hide libc's.
rm -f "$PREFIX/include/iconv.h"
CMAKE_GENERATOR=Ninja "$PYTHON" -m pip install --no-build-isolation --no-deps --no-index --verbose \
    -Ccmake.define.WEFT_CUDA_HEADERS="$(echo "$PREFIX"/targets/*/include)" .

# conda's lib, three folders up, must come last: conda-forge's ucx has libraries of our names there.
cd "$SP_DIR/weft_ucp"
patchelf --set-rpath '$ORIGIN/../lib:$ORIGIN/../../../..' bin/{weft_info,weft_perf,ucx_info}
patchelf --set-rpath '$ORIGIN' lib/*.so*
patchelf --set-rpath '$ORIGIN/..:$ORIGIN/../../../../..' lib/weft/*.so
