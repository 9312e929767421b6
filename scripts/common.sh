# shellcheck shell=bash
# What the run scripts share. Everything here writes to standard error only.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/jagged
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

die() {
  echo "$0: $*" >&2
  exit 2
}

has_header() {
  echo "#if !__has_include(<$1>)
#error
#endif" | "${CXX:-c++}" -E -x c++ - >/dev/null 2>&1
}

# Whether one of the things that the scripts need is present, by its Debian package's name.
has() {
  case $1 in
    ninja-build) command -v ninja >/dev/null ;;
    g++) command -v "${CXX:-c++}" >/dev/null ;;
    catch2) has_header catch2/catch.hpp || has_header catch2/catch_test_macros.hpp ;;
    libcli11-dev) has_header CLI/CLI.hpp ;;
    libdlpack-dev) has_header dlpack/dlpack.h ;;
    nlohmann-json3-dev) has_header nlohmann/json.hpp ;;
    libboost1.81-dev) has_header boost/unordered/unordered_flat_map.hpp ;;
    librocksdb-dev) has_header rocksdb/db.h ;;
    libeigen3-dev) has_header eigen3/Eigen/Core ;;
    zlib1g-dev) has_header zlib.h ;;
    iproute2) command -v ip >/dev/null ;;
    libopenmpi-dev) command -v mpicxx >/dev/null && mpicxx -E -include mpi.h -x c++ /dev/null >/dev/null 2>&1 ;;
    openmpi-bin) command -v mpirun >/dev/null ;;
    librocprim-dev | clang-tools-19 | g++-*-* | qemu-user | libclang-rt-*-dev | libomp-*-dev) dpkg -s "$1" >/dev/null 2>&1 ;;
    python3-dev) has_header "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ;;
    python3-venv) python3 -c 'import ensurepip, venv' 2>/dev/null ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

# Installs those of the named Debian packages that are missing.
need() {
  local package missing=() elevate=()
  for package in "$@"; do has "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  command -v apt-get >/dev/null || die "please install: ${missing[*]} (Debian's names)"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "please run as root: apt-get install ${missing[*]}"
    elevate=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  {
    "${elevate[@]}" apt-get update -qq || true # one dead source need not stop the others
    "${elevate[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
      --no-install-recommends "${missing[@]}"
  } </dev/null >&2
}

need_for_tests() {
  need g++ make ninja-build cmake git catch2 libcli11-dev libdlpack-dev nlohmann-json3-dev python3 \
    libeigen3-dev libopenmpi-dev openmpi-bin zlib1g-dev iproute2 libboost1.81-dev librocksdb-dev pkg-config
}

# conda_env NAME PACKAGE...: prints the prefix of a cached environment with those of conda-forge.
conda_env() {
  local env=$cache/$1
  if [[ ${*:2} != "$(cat "$env/installed.txt" 2>/dev/null)" ]]; then
    command -v micromamba >/dev/null || die "please install micromamba, to get ${*:2} from conda-forge"
    echo "Installing ${*:2} into $env" >&2
    micromamba create --yes --quiet --prefix "$env" --channel conda-forge "${@:2}" </dev/null >&2 || return
    echo "${*:2}" >"$env/installed.txt"
  fi
  echo "$env"
}

# Makes icpx the compiler: the one on the PATH, or else conda-forge's, with Intel's OpenCL runtime for
# CPUs.
use_sycl() {
  local env
  CXX=icpx
  if ! command -v icpx >/dev/null; then
    env=$(conda_env dpcpp dpcpp_linux-64=2025.3 intel-opencl-rt) ||
      die "SYCL needs Intel's icpx on the PATH, or else that environment of 3.4 GB"
    CXX=$env/bin/icpx
    # The system's standard library, which its other libraries were built with.
    CXXFLAGS="${CXXFLAGS:-} --gcc-install-dir=$(dirname "$(g++ -print-libgcc-file-name)")"
    export CXXFLAGS LDFLAGS="${LDFLAGS:-} -Wl,-rpath,$env/lib"
    # That runtime, beside any that the system has for an Intel GPU.
    export OCL_ICD_VENDORS=${OCL_ICD_VENDORS:-$env/etc/OpenCL/vendors}
    if [[ -f /etc/OpenCL/vendors/intel.icd ]]; then
      ln -sf /etc/OpenCL/vendors/intel.icd "$env/etc/OpenCL/vendors/system-intel.icd"
    fi
  fi
  # The runtime compiles each kernel on first use, which takes a CPU up to a minute.
  export CXX SYCL_CACHE_PERSISTENT=1 SYCL_CACHE_DIR=${SYCL_CACHE_DIR:-$root/build/sycl/kernels}
}

# Makes the compiler one for HIP: ROCm's own, or else clang 19 over Debian's HIP, as the clang 15
# that its hipcc calls crashes on concepts. JAGGED_HIP_ARCH is the GPU that is there, or gfx90a.
use_hip() {
  local rocm=${ROCM_PATH:-/opt/rocm} found=
  if [[ -x $rocm/llvm/bin/clang++ ]]; then
    CXX=$rocm/llvm/bin/clang++
    export LDFLAGS="${LDFLAGS:-} -L$rocm/lib"
  else
    need hipcc librocprim-dev clang-19 lld-19 clang-tools-19
    CXX=clang++-19
    HIPFLAGS="${HIPFLAGS:-} --rocm-path=/usr -mcode-object-version=4"
    HIPFLAGS+=" --rocm-device-lib-path=/usr/lib/$(g++ -dumpmachine)/amdgcn/bitcode"
  fi
  if [[ -e /dev/kfd ]]; then found=$(rocm_agent_enumerator | grep -vm1 gfx000 || true); fi
  export CXX HIPFLAGS=${HIPFLAGS:-} JAGGED_HIP_ARCH=${JAGGED_HIP_ARCH:-${found:-gfx90a}}
  export JAGGED_HIP_WIDTH=64
  if [[ $JAGGED_HIP_ARCH == gfx1??? ]]; then JAGGED_HIP_WIDTH=32; fi # RDNA
}

# Chooses the compiler for JAGGED_GPU_VENDOR: by default that of the GPU that is there, or else cuda.
use_vendor() {
  local found=cuda
  if [[ $(nvidia-smi -L 2>/dev/null) != GPU* && -z ${JAGGED_GPU_LAUNCHER:-} ]]; then
    if grep -qs 0x8086 /sys/class/drm/renderD*/device/vendor; then found=sycl; fi
    if [[ -e /dev/kfd ]]; then found=hip; fi
  fi
  export JAGGED_GPU_VENDOR=${JAGGED_GPU_VENDOR:-$found}
  case $JAGGED_GPU_VENDOR in
    cuda) ;;
    sycl | hip) "use_$JAGGED_GPU_VENDOR" ;;
    *) die "JAGGED_GPU_VENDOR is '$JAGGED_GPU_VENDOR', but must be cuda, sycl or hip" ;;
  esac
}

# build PRESET [TARGET...]: configures build/PRESET and builds the targets, or everything.
build() {
  local preset=$1
  shift
  mkdir -p "$root/build"
  (
    cd "$root" || exit
    ! command -v flock >/dev/null || flock 9 # two runs may start at once
    # Make would leave a core idle while each library is built.
    if command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
    cmake --preset "$preset" --log-level=NOTICE -DJAGGED_WERROR="${JAGGED_WERROR:-OFF}" >/dev/null &&
      cmake --build --preset "$preset" --parallel "$jobs" ${1+--target "$@"}
  ) </dev/null >&2 9>"$root/build/$preset.lock"
}

# python_env NAME REQUIREMENTS [UNRESOLVED]: prints the bin directory of a cached virtual
# environment with those requirements. Those in the second file get no dependencies.
python_env() {
  local env=$cache/$1 wanted
  wanted=$(cat "${@:2}")
  if [[ $wanted != "$(cat "$env/installed.txt" 2>/dev/null)" ]]; then
    need python3 python3-venv
    echo "Installing Python packages into $env" >&2
    {
      python3 -m venv "$env" && "$env/bin/pip" install --quiet -r "$2" &&
        if (($# > 2)); then "$env/bin/pip" install --quiet --no-deps -r "$3"; fi
    } </dev/null >&2 || return
    echo "$wanted" >"$env/installed.txt"
  fi
  echo "$env/bin"
}

# Prints an interpreter that has PyTorch, FBGEMM and TorchRec.
peer_python() {
  local bin
  if [[ -n ${JAGGED_PEER_PYTHON:-} ]]; then
    echo "$JAGGED_PEER_PYTHON"
  elif bin=$(python_env peers "$root"/bench/requirements{,-no-deps}.txt); then
    echo "$bin/python"
  else
    die "the peers did not install, for the reason above; set JAGGED_PEER_PYTHON to use your own"
  fi
}

# install_jagged_torch PYTHON: builds the package for that interpreter, and prints the folder that
# it is installed in. Without a GPU, its CUDA kernels would only cost time.
install_jagged_torch() {
  local site=$cache/jagged_torch cuda=OFF
  need g++ cmake ninja-build python3-dev
  if [[ $(nvidia-smi -L 2>/dev/null) == GPU* ]]; then cuda=AUTO; fi
  JAGGED_TORCH_CUDA=${JAGGED_TORCH_CUDA:-$cuda} "$1" -m pip install --quiet --upgrade --target "$site" \
    --no-build-isolation --config-settings=build-dir="$root/build/pytorch" "$root" </dev/null >&2 || return
  echo "$site"
}
