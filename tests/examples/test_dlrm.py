"""dlrm_train as its user meets it. Usage: test_dlrm.py cpu|gpu|real_data COMMAND..."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from dlrm_cases import BATCH, MODEL, RATES, text

TESTS, PART, COMMAND = Path(__file__).resolve().parents[1], sys.argv[1], sys.argv[2:]
FILES = TESTS / "interop" / "files"
WORK = tempfile.TemporaryDirectory()
DATA = Path(WORK.name, "rows.tsv")
DATA.write_text(text())
ON_TEXT = [*MODEL, "--train", DATA, "--validation", DATA]


def start(ranks, *flags):
    command = [TESTS.parent / "scripts" / "on-ranks", ranks, *COMMAND, *flags]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def run(ranks, *flags):
    """The output, and the AUC and the loss with which it ends."""
    result = start(ranks, *flags)
    ending = re.search(
        r"(?:^|\n)validation auc: (\S+)\nvalidation logloss: (\S+)\n$", result.stdout
    )
    assert result.returncode == 0 and ending, result.stdout + result.stderr
    return result.stdout, *map(float, ending.groups())


def follow_torchrec(test, kind, ranks, steps, *more):
    expected = json.loads((FILES / "dlrm.json").read_text())[kind]
    flags = [*ON_TEXT, "--init", FILES / f"dlrm_{kind}.safetensors", "--interaction_type", kind]
    flags += ["--learning_rate", RATES[kind], "--batch_size", BATCH // ranks, "--print_every=1"]
    output, auc, logloss = run(ranks, *flags, "--adagrad" if kind == "dcn" else "--sgd", *more)
    losses = re.findall(r": loss ([\d.]+)", output)
    for ours, theirs in zip(losses, expected["losses"][:steps], strict=True):
        test.assertAlmostEqual(float(ours), theirs, delta=1e-3)
    return abs(auc - expected["auc"]), abs(logloss - expected["logloss"])


class cpu(unittest.TestCase):
    def test_a_diverged_run_resumes_from_its_last_good_checkpoint(self):
        flags = [*ON_TEXT, "--sgd", "--batch_size=100", "--checkpoint_every=1"]
        flags += ["--checkpoint", Path(WORK.name, "new", "folder", "run")]
        run(1, *flags)
        diverged = start(1, *flags, "--epochs=2", "--learning_rate=1e20")
        self.assertIn("no longer finite", diverged.stderr)
        output, _, logloss = run(1, *flags, "--epochs=2", "--learning_rate=0.01")
        self.assertIn("resumed after 1 epochs and 0 steps", output)
        self.assertLess(logloss, 1)

    def test_tables_on_disk_change_no_result(self):
        flags = ["--train", DATA, "--validation", DATA, "--batch_size=4", "--stop_after=40"]
        for ranks in (1, 2):
            folder = Path(WORK.name, "tables")
            output, *results = run(
                ranks, *flags, "--table_folder", folder, "--cache_fraction=0.002"
            )
            self.assertEqual(results, list(run(ranks, *flags)[1:]))
            self.assertRegex(output, r"caches: \d+ hits, [1-9]\d+ misses")
            self.assertEqual(list(folder.iterdir()), [])
        self.assertIn("needs --table_folder", start(1, "--cache_fraction=0.5").stderr)

    def test_refuses_unusable_data_before_it_trains(self):
        empty, pipe = Path(WORK.name, "empty"), Path(WORK.name, "pipe")
        empty.touch()
        os.mkfifo(pipe)
        for train, validation, cause in [
            (DATA, empty, "empty has no samples"),
            (empty, DATA, "empty has no samples"),
            (DATA, "-", "- must be a file"),
            (DATA, pipe, "pipe must be a file"),
        ]:
            result = start(
                1, *MODEL, "--train", train, "--validation", validation, "--print_every=1"
            )
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(cause, result.stderr)
            self.assertEqual(result.stdout, "")

    def test_follows_torchrec(self):
        for kind, ranks in [("dot", 1), ("dot", 2), ("dcn", 1), ("dcn", 2)]:
            self.assertLess(max(follow_torchrec(self, kind, ranks, 50)), 1e-3)

    def test_a_resumed_run_ends_as_an_unbroken_one(self):
        flags = [*ON_TEXT, "--adagrad", "--epochs=2", "--checkpoint", Path(WORK.name, "saved")]
        unbroken = run(2, *flags[:-2], "--batch_size=6")
        run(3, *flags, "--batch_size=4", "--stop_after=40")
        resumed = run(2, *flags, "--batch_size=6")
        self.assertIn("resumed after 1 epochs and 6 steps", resumed[0])
        self.assertAlmostEqual(resumed[2], unbroken[2], delta=1e-3)
        other_model = start(1, *(str(flag).replace("12,8,1", "7,8,1") for flag in flags))
        self.assertIn("for the model that the flags describe", other_model.stderr)

    def test_learns_from_data_of_its_own(self):
        output, auc, _ = run(2, "--validation_freq_within_epoch=200")
        self.assertRegex(output, "^input: synthetic(.|\n)*so far: validation auc")
        self.assertGreater(auc, 0.7)

    def test_binary_days_and_multi_hot_ids(self):
        flags = [*MODEL, "--in_memory_binary_criteo_path", FILES, "--batch_size=2"]
        plain = run(2, *flags)[2]
        self.assertEqual(run(2, *flags, "--mmap_mode", "--pin_memory")[2], plain)
        wider = [*flags, "--multi_hot_sizes", ",".join("32" * 13), "--multi_hot_distribution_type"]
        self.assertEqual(len({plain, run(2, *wider, "uniform")[2], run(2, *wider, "pareto")[2]}), 3)

    def test_a_saved_plan_gives_the_same_model(self):
        tables = [{"name": f"t_cat_{t}", "sharding": "row_wise"} for t in range(26)]
        plan = Path(WORK.name, "plan.json")
        plan.write_text(
            json.dumps({"version": 1, "world_size": 2, "ranks_per_node": 2, "tables": tables})
        )
        self.assertLess(max(follow_torchrec(self, "dot", 2, 50, "--plan", plan)), 1e-3)
        self.assertIn("it is for 2 ranks", start(1, *ON_TEXT, "--plan", plan).stderr)

    def test_bad_input_is_named(self):
        bad = Path(WORK.name, "bad.tsv")
        bad.write_text(text() + "0\tx\n")
        for flags, cause in [
            (["--train", bad, "--validation", DATA], "bad.tsv: line 401, column 2"),
            (["--train", DATA, "--validation", "missing"], "missing: cannot open"),
            (["--dense_arch_layer_sizes=8,3"], "must end in --embedding_dim"),
            (["--multi_hot_sizes=1,2"], "1 number or 26"),
            (["--sgd", "--learning_rate=1e20"], "no longer finite"),
        ]:
            result = start(2, *flags)
            self.assertGreater(result.returncode, 0)
            self.assertIn(cause, result.stderr)


class gpu(unittest.TestCase):
    def test_follows_torchrec(self):
        self.assertLess(
            max(follow_torchrec(self, "dcn", 2, 50, "--device=gpu", "--pin_memory")), 1e-3
        )


class real_data(unittest.TestCase):
    def test_default_settings_reach_an_auc_of_070(self):
        folder = Path(os.environ["JAGGED_DATA_DIR"], "criteo")
        flags = ["--train", folder / "kaggle_train_7200.tsv", "--validation"]
        flags += [folder / "kaggle_dev_409.tsv", folder / "kaggle_eval_391.tsv"]
        for ranks in (1, 2):
            aucs = [run(ranks, *flags, "--seed", seed)[1] for seed in range(5)]
            print(f"{ranks} ranks: mean AUC {statistics.mean(aucs):.4f} of {aucs}")
            self.assertGreaterEqual(statistics.mean(aucs), 0.70)


if PART == "real_data" and not os.environ.get("JAGGED_DATA_DIR"):
    print("skipped: JAGGED_DATA_DIR is not set")
    sys.exit(77)
if PART == "gpu" and "NVIDIA driver" in start(1, *ON_TEXT, "--device=gpu", "--stop_after=1").stderr:
    print("skipped: there is no GPU, and JAGGED_GPU_LAUNCHER does not stand in for one")
    sys.exit(77)
unittest.main(argv=[sys.argv[0], PART])
