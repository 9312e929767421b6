"""Runs a Python program with jagged in FBGEMM's place.

python -m jagged_torch SCRIPT [ARGS...]
python -m jagged_torch -m MODULE [ARGS...]
torchrun [OPTIONS] -m jagged_torch SCRIPT [ARGS...]
python -m jagged_torch --check          prints what works on this machine
"""

import os
import sys

from .hook import pass_to_children


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    if arguments == ["--check"]:
        from .check import report

        return report()
    if sys.flags.ignore_environment:
        sys.exit("jagged_torch needs PYTHONPATH, which -E and -I ignore; call install() instead")

    # Python itself runs the program, so that nothing else about it differs.
    pass_to_children()
    ours = sys.orig_argv[1 : -len(arguments)]
    joined = ours.pop().removesuffix("jagged_torch") or ours.pop()  # "-m", or "-um"
    flags = ours if joined == "-m" else [*ours, joined.removesuffix("m")]
    os.execv(sys.executable, [sys.executable, *flags, *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
