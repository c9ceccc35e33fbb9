"""The Click group of every Tieline program. It reports user errors as one message, without a traceback."""

from importlib.util import find_spec
from typing import Any

import click

from tieline_wire.common.errors import UserError
from tieline_wire.common.extras import format_install_advice

# For a package that is not listed, the program's own extra is advised.
_EXTRA_BY_PACKAGE = {"matplotlib": "train", "ray": "ray", "simbench": "simbench"}


class Group(click.Group):
    """Use as `@click.group(cls=Group)`. `extra` is the extra that provides the program's optional dependencies."""

    def __init__(self, *args: Any, extra: str = "sim", **kwargs: Any) -> None:
        kwargs.setdefault("context_settings", {"help_option_names": ["-h", "--help"], "show_default": True})
        super().__init__(*args, **kwargs)
        self.extra = extra
        click.version_option(package_name="tieline")(self)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}") from None
        except ModuleNotFoundError as error:
            package = (error.name or "").partition(".")[0]
            if not package or find_spec(package):  # a missing submodule of an installed package is a bug
                raise
            advice = format_install_advice(_EXTRA_BY_PACKAGE.get(package, self.extra))
            raise click.ClickException(f"this command needs {package}, which is missing: {advice}") from None
