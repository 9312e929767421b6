"""Usage: test_gpu_examples.py NAME COMMAND..."""

import subprocess
import sys

EXPECTED = {
    # By hand: 1 - 4 / 128; less (0.96875 + 0.9375) / 32; times 15 / 16.
    "graph_step": "8 ids: weight 0.96875\n2 ids: weight 0.90918\n1 ids: weight 0.852356\n",
    "own_kernel": "repeats: 2 0 1\nsums: 18 0 12\nnewest: 5 -1 3\nlengths: 3 0 2\n",
}

result = subprocess.run(sys.argv[2:], capture_output=True, text=True)
if "NVIDIA driver" in result.stderr:
    print(f"skipped: {result.stderr}")
    sys.exit(77)
assert (result.returncode, result.stdout) == (0, EXPECTED[sys.argv[1]]), result
