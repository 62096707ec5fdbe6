"""`python -m sennet`, and the `sennet` command that pip installs. Both run the C tool in place of this process."""

import os
import signal
import sys
from typing import NoReturn

from ._files import TOOL


def main() -> NoReturn:
    # Python ignores these signals, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(TOOL, ["sennet", *sys.argv[1:]])


if __name__ == "__main__":
    main()
