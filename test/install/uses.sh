# shellcheck shell=bash disable=SC2154 # check.sh and user.sh set the variables.
# What a user does with the Weft that is installed in $prefix.

tagged_output='^tag 1: hello.tag 2: goodbye$'

# check_tools BIN_FOLDER
check_tools() {
    expect "Library: +$prefix/lib/libucp" as_user "$1/weft_info" -v
    expect "Library: +$prefix/lib/libucp" as_user "$1/ucx_info" -v
    expect 'tag_lat.* sm' as_user "$1/weft_perf" -t tag_lat -s 8 -n 100
    echo "[PASS] the tools"
}

# check_mpi_job BIN_FOLDER. Only Weft prints counters, so they show that it carried the bytes.
check_mpi_job() {
    need mpicc.openmpi mpiexec.openmpi
    if [[ ! -e collectives ]]; then
        quietly mpicc.openmpi "$checkout"/test/clients/mpi/{collectives,world,check}.c -o collectives
    fi
    expect 'rank . passed.*rank . passed' as_user WEFT_STATS=y "$1/weft_run" mpiexec.openmpi -n 2 \
        --allow-run-as-root --oversubscribe --bind-to none --mca plm isolated ./collectives
    [[ $(grep -c 'stats: .*transport=sm protocol=eager' <<<"$output") -eq 2 ]] ||
        fail "Weft did not carry both ranks' messages: $output"
    echo "[PASS] an MPI job under $1/weft_run"
}

check_wheel() {
    quietly "$checkout/test/clients/wheel/make.sh" site 0123abcd
    # shellcheck disable=SC2016 # Only a loader that knows its caller can expand $ORIGIN.
    expect '^1\.22\.0$' as_user "$prefix/bin/weft_run" site/load '$ORIGIN/second/extension.so' \
        client_ucp_version
    echo "[PASS] a wheel that bundles UCX"
}

build_with_pkg_config() {
    local flags examples=$prefix/share/doc/weft/examples
    quietly as_user PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --cflags --libs "$1"
    read -ra flags <<<"$output"
    quietly as_user cc "$examples"/{tagged,pair}.c "${flags[@]}" -o "tagged-$1"
}

check_pkg_config() {
    build_with_pkg_config weft
    expect "$tagged_output" as_user ./tagged-weft
    expect "libucp.so.0 => $prefix/" ldd tagged-weft
    echo "[PASS] an example, by pkg-config"
}

check_ucx_packages() {
    expect '^1\.22\.0$' env PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --modversion ucx
    build_with_pkg_config ucx
    expect "$tagged_output" as_user "$prefix/bin/weft_run" ./tagged-ucx

    cp -r "$here/ucx_user" .
    give_to_user ucx_user
    quietly as_user cmake -S ucx_user -B ucx_user/build -DCMAKE_PREFIX_PATH="$prefix" \
        -DEXAMPLES="$prefix/share/doc/weft/examples"
    quietly as_user cmake --build ucx_user/build
    expect 'stats: .*transport=sm' as_user WEFT_STATS=y ucx_user/build/tagged
    echo "[PASS] the packages named ucx"
}

words() {
    grep -oE '[[:alnum:]_]+' | sort -u
}

# check_page PAGE: it typesets without a warning, and has every word of the standard input.
check_page() {
    local missing
    groff -k -man -ww -Tutf8 -P-cbou -rLL=200n "$prefix"/share/man/man?/"$1" >page 2>warnings
    [[ ! -s warnings ]] || fail "$1: $(cat warnings)"
    missing=$(comm -23 <(words) <(words <page))
    [[ -z $missing ]] || fail "$1 lacks: $missing"
}

check_manual() {
    need groff
    local tool
    for tool in weft_info weft_perf weft_run; do
        "$prefix/bin/$tool" --help | sed '1s/^[Uu]sage://' | check_page $tool.1
    done
    "$prefix/bin/weft_info" --markdown | grep -E '^\| .(UCX|WEFT)_' | cut -d'|' -f2,3 |
        check_page weft.7
    echo "[PASS] the manual"
}

check_client_server() {
    local from_server line
    exec {from_server}< <(as_user UCX_TLS="$1" timeout 60 examples/client_server listen 127.0.0.1 0)
    read -r -u "$from_server" line || fail "the server did not start"
    expect '^heard: hello, client$' as_user UCX_TLS="$1" examples/client_server call 127.0.0.1 \
        "${line##* }"
    expect '^heard: hello, server$' cat "/dev/fd/$from_server"
    wait $! || fail "the server failed"
}

check_gpu_examples() {
    if [[ ! -e examples/gpu || ! -d $build/lib/stand-in ]]; then
        echo "Skipped: the GPU examples, as there is no CUDA toolkit"
        return
    fi
    cp -r "$build/lib/stand-in" .
    chmod -R a+rX stand-in
    expect '1048576 of 1048576 values' as_user LD_LIBRARY_PATH="$scratch/stand-in" WEFT_STATS=y \
        examples/gpu
    [[ $output == *transport=cuda_ipc* ]] || fail "nothing went by cuda_ipc: $output"

    if [[ ! -e examples/stream_order ]]; then
        ! type -P nvcc >/dev/null || fail "there is an nvcc, but stream_order was not built"
        echo "Skipped: the example stream_order, as there is no nvcc on PATH"
    elif [[ -e /dev/nvidiactl ]]; then
        expect '^16777216 of 16777216 values' as_user examples/stream_order
    else
        echo "Skipped: running the example stream_order, which was built; its kernel needs a GPU"
    fi
}

check_examples() {
    quietly as_user cmake -S "$prefix/share/doc/weft/examples" -B examples \
        -DCMAKE_PREFIX_PATH="$prefix"
    quietly as_user cmake --build examples --parallel "$(nproc)"
    local transports
    for transports in sm,tcp tcp; do
        expect "$tagged_output" as_user UCX_TLS=$transports examples/tagged
        expect '^get: written by the owner.put: written by the peer$' \
            as_user UCX_TLS=$transports examples/put_get
        check_client_server $transports
    done
    check_gpu_examples
    echo "[PASS] the examples"
}
