"""The advice for installing an optional part of Tieline."""

import shlex
import sys


def format_install_advice(extra: str) -> str:
    """The command that adds `extra` to the running environment.

    It installs from a checkout, because the project is not published on a package index.
    """
    return f"in a checkout of Tieline, run {shlex.quote(sys.executable)} -m pip install '.[{extra}]'"
