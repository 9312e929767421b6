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
    g++-aarch64-linux-gnu | qemu-user | libclang-rt-*-dev | libomp-*-dev) dpkg -s "$1" >/dev/null 2>&1 ;;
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
    libeigen3-dev libopenmpi-dev openmpi-bin zlib1g-dev iproute2 libboost1.81-dev librocksdb-dev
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
