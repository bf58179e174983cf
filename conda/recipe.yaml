# rattler-build build --recipe conda --channel conda-forge --output-dir dist

package:
  name: weft-ucp
  version: 0.1.0

source:
  path: ..

build:
  script: build.sh
  python:
    version_independent: true
    entry_points:
      - weft_info = weft_ucp._commands:weft_info
      - weft_perf = weft_ucp._commands:weft_perf
      - weft_run = weft_ucp._commands:weft_run
  dynamic_linking:
    binary_relocation: false # build.sh sets the run paths
    missing_dso_allowlist:
      - libcuda.so.1

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - cmake
    - gawk
    - ninja
    - patchelf
    - pkg-config
  host:
    - cuda-cudart-dev 13.0.*
    - jansson
    - libhwloc
    - libnuma
    # hwloc.pc needs the .pc files of these.
    - libxml2-devel
    - zlib
    - liblzma-devel
    - pip
    - python 3.11.*
    - rdma-core
    - scikit-build-core >=1.1,<2
  run:
    - python >=3.10
  ignore_run_exports:
    # The package links to none of these.
    from_package:
      - cuda-cudart-dev
      - liblzma-devel
      - libxml2-devel
      - python
      - zlib

tests:
  - script:
      - python -c "import weft_ucp; weft_ucp.enable()"
      - "weft_info -v | grep -F 'rc_verbs, cuda_copy, cuda_ipc'"

about:
  summary: Host and GPU communication behind UCX's UCP API
  license: BSD-3-Clause
  license_file: LICENSE
