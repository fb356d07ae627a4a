"""The `stfmetrics` command."""

import gc
import sys
from collections.abc import Sequence

from stfmetrics._extras import require_extra
from stfmetrics.cli.ranks import Stopped

BAD_INPUT = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if arguments is None:
        # The process is ours. PyTorch's objects last as long as it does, so no collection need walk them again.
        gc.freeze()
    try:
        with require_extra("cli"):
            from stfmetrics.cli.app import app

            app(sys.argv[1:] if arguments is None else list(arguments), prog_name="stfmetrics")
    except SystemExit as finished:
        return int(finished.code or 0)
    except (OSError, ImportError) as error:
        return _refuse(str(error))
    except ValueError as error:
        from stfmetrics.cli.wording import in_command_terms

        return _refuse(in_command_terms(str(error)))
    except Stopped:
        return BAD_INPUT
    return 0


def _refuse(message: str) -> int:
    print(f"Error: {message}", file=sys.stderr, flush=True)
    return BAD_INPUT
