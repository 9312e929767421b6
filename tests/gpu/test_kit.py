"""Packs a small kit from a build, and runs it away from the sources. Usage: test_kit.py BUILD"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT, BUILD = Path(__file__).resolve().parents[2], sys.argv.pop(1)


def pack(folder):
    command = [
        ROOT / "scripts" / "gpu-kit",
        "pack",
        "--built",
        BUILD,
        "--tests=/(ops|missing)$",
        folder,
    ]
    return subprocess.run(command, capture_output=True, text=True)


class Kit(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()), "a folder")
        cls.kit = cls.folder / "kit"
        packed = pack(cls.kit)
        assert packed.returncode == 0, packed.stderr
        cls.manifest = json.loads((cls.kit / "kit.json").read_text())

    def run_kit(self, tests, *flags, environment=None):
        (self.kit / "kit.json").write_text(json.dumps(self.manifest | {"tests": tests}))
        out = self.folder / self.id()
        command = [self.kit / "run", "--out", out, "--cases=request/batch_64", *flags]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        return done, (out / "report.md").read_text(), out

    def test_it_reports_what_ran_and_what_did_not(self):
        # One case is enough, and this one reads a file of the sources.
        tests = [
            test | {"words": [*test["words"], "*TorchRec*"]} if test["words"] else test
            for test in self.manifest["tests"]
        ]
        done, report, out = self.run_kit(tests)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertIn("| gpu/ops | passed |", report)
        self.assertIn("| gpu/dist_nccl | skipped |", report)
        self.assertRegex(report, "Cases that did not run: .*lookup/mixed_widths")
        self.assertRegex(report, r"\| memcheck lookup \| skipped \|")
        rows = json.loads((out / "bench.json").read_text())
        self.assertEqual([row["case"] for row in rows], ["request/batch_64"])
        self.assertIn(
            b"logs/gpu_ops.log", subprocess.check_output(["tar", "tf", out / "logs.tar.gz"])
        )

    def test_it_goes_on_after_a_failure_and_a_hang(self):
        tests = [
            {"name": "fails", "words": ["sh", "-c", "echo 'a | `b`'; exit 1"]},
            {"name": "hangs", "words": ["sleep", "600"]},
        ]
        done, report, _ = self.run_kit(tests, "--minutes=0.5")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(report, r"\| fails \| failed \| \d+ \| `a \\\| 'b'` \|")
        self.assertIn("| hangs | out of time |", report)
        self.assertIn("## Profiles of the worst cases", report)

    def test_it_fails_if_nothing_ran(self):
        blind = os.environ | {"JAGGED_GPU_LAUNCHER": "", "CUDA_VISIBLE_DEVICES": ""}
        done, report, _ = self.run_kit(self.manifest["tests"], "--minutes=0.3", environment=blind)
        self.assertEqual(done.returncode, 1)
        self.assertIn("No test ran", done.stderr)
        self.assertIn("| gpu/ops | skipped |", report)

    def test_it_leaves_another_folder_alone(self):
        self.assertIn("neither empty nor a kit", pack(self.folder).stderr)


if not os.environ.get("JAGGED_GPU_LAUNCHER"):
    print("skipped: JAGGED_GPU_LAUNCHER is not set")
    sys.exit(77)
unittest.main()
