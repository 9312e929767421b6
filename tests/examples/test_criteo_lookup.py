"""The example as its user meets it. Usage: test_criteo_lookup.py PROGRAM [GPU_COMMAND...]"""

import array
import ast
import gzip
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CPU, GPU = sys.argv[1:2], sys.argv[2:]
SMALL = ["--num_embeddings_per_feature", "50", "--embedding_dim", "3"]
ROWS = "".join(
    "\t".join([label, *["1"] * 13, first, *[""] * 25]) + "\n"
    for label, first in [("1", "ffffffff"), ("0", ""), ("1", "0000002d")]
).encode()


def run(*arguments, stdin=b"", command=CPU):
    return subprocess.run([*command, *arguments], input=stdin, capture_output=True, check=False)


class OnCpu(unittest.TestCase):
    def test_output_does_not_depend_on_batches_or_threads(self):
        outputs = {
            run(*flags).stdout
            for flags in [[], ["--batch_size=77"], ["--threads", "1"], ["--threads=3"]]
        }
        self.assertEqual(len(outputs), 1)
        self.assertRegex(outputs.pop(), rb"synthetic(.|\n)*rows: 5000\n(.|\n)*checksum: -?\d")

    def test_standard_input_to_npy(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "out.npy")
            result = run(*SMALL, "-", "--batch_size", "2", "--output", str(path), stdin=ROWS)
            self.assertIn(b"rows: 3\nclicks: 2\nids: 2\nid sum: 4294967340\n", result.stdout)
            saved = path.read_bytes()
            header = ast.literal_eval(saved[10 : 10 + saved[8]].decode())
            self.assertEqual(header, {"descr": "<f4", "fortran_order": False, "shape": (3, 78)})
            values = array.array("f", saved[10 + saved[8] :]).tolist()
            self.assertEqual(values[:78], values[156:])  # both ids are 45 modulo 50
            self.assertEqual([x != 0 for x in values[:156]], [True] * 3 + [False] * 153)

            failed = run("-", "--output", str(path), stdin=ROWS + b"0\tx\n")
            self.assertEqual((failed.returncode, failed.stdout), (1, b""))
            self.assertIn(b"standard input: line 4, column 2", failed.stderr)
            self.assertIn(b"overwrite", run(str(path), "--output", str(path)).stderr)
            self.assertEqual((path.read_bytes(), list(Path(folder).iterdir())), (saved, [path]))

    def test_bad_input_is_named(self):
        for arguments, stdin, cause in [
            (["-"], gzip.compress(ROWS), b"not text in UTF-8"),
            (["missing.tsv"], b"", b"missing.tsv: cannot open"),
            (["--batch_size", "0"], b"", b"--batch_size"),
            (["--device", "tpu"], b"", b"tpu"),
            (["--threads", "2x"], b"", b"--threads is '2x'"),
            (["--num_embeddings_per_feature", "1,,2"], b"", b"feature is ''"),
            (["--bogus"], b"", b"--bogus"),
            (["a.tsv", "b.tsv"], b"", b"more than one FILE"),
            (["--num_embeddings_per_feature", "1,2"], b"", b"1 or 26"),
            (["--output", "/no/such/folder/x.npy"], b"", b"cannot write"),
        ]:
            result = run(*arguments, stdin=stdin)
            self.assertGreater(result.returncode, 0)
            self.assertIn(cause, result.stderr)


class OnGpu(unittest.TestCase):
    def test_output_is_that_of_the_cpu(self):
        result = run(*SMALL, "--device", "gpu", command=GPU)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stdout, run(*SMALL).stdout)


if GPU and b"NVIDIA driver" in run("-", "--device=gpu", *SMALL, command=GPU).stderr:
    print("skipped: there is no GPU, and JAGGED_GPU_LAUNCHER does not stand in for one")
    sys.exit(77)
unittest.main(argv=[sys.argv[0], "OnGpu" if GPU else "OnCpu"])
