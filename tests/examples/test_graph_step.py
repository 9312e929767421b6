"""Usage: test_graph_step.py COMMAND..."""

import subprocess
import sys

result = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if "NVIDIA driver" in result.stderr:
    print(f"skipped: {result.stderr}")
    sys.exit(77)
# By hand: 1 - 4 / 128; less (0.96875 + 0.9375) / 32; times 15 / 16.
expected = "8 ids: weight 0.96875\n2 ids: weight 0.90918\n1 ids: weight 0.852356\n"
assert (result.returncode, result.stdout) == (0, expected), result
