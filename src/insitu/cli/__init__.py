"""The `insitu` command."""

import gc
import os
import sys
import warnings

from insitu.errors import InsituError


def main() -> None:
    """A user's mistake is one message and exit status 2. Ctrl-C is 130."""
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        from insitu.cli.app import app

        app(prog_name="insitu")
    except InsituError as error:
        from insitu.reports.blocks import printable

        print("Error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
