#!/usr/bin/env bash
# Everything that only a real GPU can show: the tests, compute-sanitizer and the benchmark.
#
#   bench/gpu_check.sh FOLDER
#
# It runs from a bare checkout, installs nothing, needs no network, and ends within nine minutes.
# It needs a Python (PYTHON, or python3) with CuPy, NumPy, Numba, safetensors, tqdm, pytest and
# Hypothesis. With PyTorch and matplotlib, the benchmark also has its last columns and its chart.
set -uo pipefail

if [[ $# != 1 || $1 == -* ]]; then
  echo "usage: $0 FOLDER    where the results go" >&2
  exit 2
fi
mkdir -p -- "$1" && out=$(cd -- "$1" && pwd) || exit 2
cd "$(dirname "$0")/.." || exit 2

python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PYTHONPATH="$PWD:$PWD/kernels${PYTHONPATH:+:$PYTHONPATH}"
export NNLITE_CACHE_DIR=${NNLITE_CACHE_DIR:-$scratch/kernels}
pytest=("$python" -m pytest -q --tb=short -p no:cacheprovider -o faulthandler_timeout=120)
failed=0

report() { echo "$*" | tee -a "$out/summary.txt"; }

# until_second SECOND LOG COMMAND...: runs the command, and stops it when the script is that old.
# The signal is Ctrl-C's, after which pytest still prints its failures, and Python where it was.
until_second() {
  local left=$(($1 - SECONDS)) log=$2
  shift 2
  timeout --signal=INT --kill-after=10 $((left > 1 ? left : 1)) "$@" >"$log" 2>&1
}

# verdict NAME EXIT_CODE LOG
verdict() {
  case $2 in
    0) report "$1: passed. $(tail -n 1 "$3")" ;;
    124 | 137) report "$1: FAILED to finish in time. $(tail -n 1 "$3")" ;;
    *) report "$1: FAILED. $(tail -n 1 "$3")" ;;
  esac
  grep -E '^(FAILED|ERROR) ' "$3" | tee -a "$out/summary.txt"
  [[ $2 == 0 ]] || failed=1
}

: >"$out/summary.txt"
gpu=$("$python" -c 'import nnlite; print(nnlite.cuda.describe()); nnlite.cuda.synchronize()' \
  2>"$scratch/gpu.txt")
found=$?
report "GPU: ${gpu:-$(tail -n 1 "$scratch/gpu.txt")}"
[[ $found == 0 ]] || exit 1

# Most of their time goes to compiling on the CPU, so the tests and the sanitizers run side by side.
declare -A running
start() {
  until_second 300 "$out/$1.log" "${@:2}" &
  running[$1]=$!
}
start kernels "${pytest[@]}" tests/cuda/kernels
start ops "${pytest[@]}" tests/cuda/test_op_table.py
start other-tests "${pytest[@]}" tests/cuda \
  --ignore tests/cuda/kernels --ignore tests/cuda/test_op_table.py

sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer)
# CuPy makes calls that are meant to fail, such as asking for what a driver may lack.
sanitize=("$sanitizer" --error-exitcode 1 --report-api-errors no)
probe='import cupy; assert cupy.ones(4).sum() == 4'
if [[ -z $sanitizer ]]; then
  report "compute-sanitizer: NOT RUN, as it is not installed"
elif ! until_second 60 "$scratch/probe.txt" "${sanitize[@]}" "$python" -c "$probe"; then
  report "compute-sanitizer: NOT RUN, as it fails on CuPy alone: $(sed -n 2p "$scratch/probe.txt")"
else
  for tool in memcheck racecheck initcheck synccheck; do
    start $tool env NNLITE_TEST_SANITIZER=1 "${sanitize[@]}" --tool $tool \
      "${pytest[@]}" tests/cuda/kernels
  done
fi

for name in $(printf '%s\n' "${!running[@]}" | sort); do
  wait "${running[$name]}"
  verdict "$name" $? "$out/$name.log"
done

# The benchmark has the machine to itself.
until_second 525 "$out/benchmark.log" "$python" -u bench/cpu_vs_gpu.py --out "$out"
verdict benchmark $? "$out/benchmark.log"

report "$SECONDS seconds in all. The results are in $out"
exit $failed
