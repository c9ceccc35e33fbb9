"""The shell commands of docs/tutorial.md. Used by the tests and benchmarks/custom_grid.py."""

import re
import shlex
from pathlib import Path

TUTORIAL_PATH = Path(__file__).parents[2] / "docs" / "tutorial.md"


def _parse_shell_commands(text):
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    return [shlex.split(line) for block in blocks for line in block.splitlines()]


def read_tutorial_commands(simbench=False):
    main_section, simbench_section = TUTORIAL_PATH.read_text().split("## The same with a SimBench grid")
    return (
        _parse_shell_commands(simbench_section) + _parse_shell_commands(main_section[main_section.index("## 4.") :])
        if simbench
        else _parse_shell_commands(main_section)
    )
