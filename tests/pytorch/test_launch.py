"""The ways in, with the real FBGEMM absent, broken, or already loaded."""

import os
import subprocess
import sys

import pytest
from jagged_torch.hook import STAND_IN, pass_to_children

WORKERS = """
import multiprocessing, subprocess, sys

def version(_=None):
    import fbgemm_gpu
    return fbgemm_gpu.__version__

if __name__ == "__main__":
    {before}
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(version, [0])[0])
    subprocess.run([sys.executable, "-c", "import fbgemm_gpu; print(fbgemm_gpu.__version__)"])
    print(sys.argv[1:])
    sys.exit(3)
"""

# What a binary for another PyTorch or device leaves behind: an operator with no kernel, or none.
MISMATCHED = """
import torch
library = torch.library.Library("fbgemm", "FRAGMENT")
library.define("asynchronous_complete_cumsum(Tensor t_in) -> Tensor")
"""
FAILURES = """
import torch, fbgemm_gpu
device = "cuda" if torch.cuda.is_available() else "cpu"
lengths = torch.tensor([1], device=device)
for call in (
    lambda: torch.ops.fbgemm.new_managed_tensor(lengths, [2]).zero_(),
    lambda: torch.ops.fbgemm.asynchronous_complete_cumsum(lengths),
    lambda: torch.jit.CompilationUnit(
        "def f(x): "
        "return torch.ops.fbgemm.jagged_2d_to_dense(x[None], torch.cat([x - 1, x]), 2)\\n"
    ).f(lengths),
):
    try:
        print(call().tolist())
    except Exception as error:
        print(error)
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python beside an `fbgemm_gpu` of the given source, without ours on its path."""

    def run(*arguments, fbgemm="raise OSError('undefined symbol')"):
        (tmp_path / "site/fbgemm_gpu").mkdir(parents=True, exist_ok=True)
        (tmp_path / "site/fbgemm_gpu/__init__.py").write_text(fbgemm)
        path = [str(tmp_path / "site"), *os.environ["PYTHONPATH"].split(os.pathsep)]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(one for one in path if one != STAND_IN)
        }
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment,
            text=True,
            capture_output=True,
        )

    return run


@pytest.mark.parametrize(
    ("words", "before"),
    [
        ("-m jagged_torch train.py", ""),
        ("-um jagged_torch -m train", ""),
        ("train.py", "import jagged_torch; jagged_torch.install(); jagged_torch.install()"),
    ],
)
def test_a_program_and_its_workers_get_ours(python, tmp_path, words, before):
    (tmp_path / "train.py").write_text(WORKERS.format(before=before))
    done = python(*words.split(), "--check", "a b")
    assert done.stdout.count("+jagged") == 2, done.stderr
    assert "['--check', 'a b']" in done.stdout
    assert done.returncode == 3


def test_an_empty_entry_of_the_path_stays(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":/x")
    pass_to_children()
    assert os.environ["PYTHONPATH"] == f"{STAND_IN}::/x"


def test_it_stops_if_the_real_one_is_loaded(python):
    done = python("-c", "import fbgemm_gpu, jagged_torch; jagged_torch.install()", fbgemm="")
    assert "already loaded from" in done.stderr
    half_loaded = (
        "try: import fbgemm_gpu\nexcept OSError: import jagged_torch; jagged_torch.install()"
    )
    done = python("-c", half_loaded, fbgemm=MISMATCHED + "torch.kept = library\nraise OSError")
    assert "already loaded" in done.stderr


def test_the_errors_of_a_mismatched_binary_are_gone(python):
    broken = python("-c", FAILURES, fbgemm=MISMATCHED).stdout
    assert "'fbgemm' object has no attribute 'new_managed_tensor'" in broken
    assert "Could not run 'fbgemm::asynchronous_complete_cumsum' with arguments from" in broken
    assert "jagged_2d_to_dense" in broken
    ours = python("-m", "jagged_torch", "-c", FAILURES, fbgemm=MISMATCHED).stdout
    assert ours.splitlines() == ["[0, 0]", "[0, 1]", "[[[1], [0]]]"]


def test_the_check_says_what_works(python):
    done = python("-m", "jagged_torch", "--check")
    assert "cpu: operators, lookup and training work" in done.stdout
    assert done.returncode == 0, done.stdout


def test_a_graph_compiled_on_ours_is_not_handed_to_the_real_one(python, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    # It has a kernel where ours decomposes, so only a cached graph would name ours.
    real = MISMATCHED + (
        "library.impl('asynchronous_complete_cumsum', lambda t: t.new_full((3,), 7), 'CPU')\n"
        "library.impl('asynchronous_complete_cumsum', lambda t: t.new_empty(3), 'Meta')\n"
    )
    program = (
        "import torch, fbgemm_gpu\n"
        "call = torch.compile(lambda t: torch.ops.fbgemm.asynchronous_complete_cumsum(t))\n"
        "print(call(torch.tensor([1, 2])).tolist())"
    )
    assert python("-m", "jagged_torch", "-c", program, fbgemm=real).stdout == "[0, 1, 3]\n"
    assert python("-c", program, fbgemm=real).stdout == "[7, 7, 7]\n"
