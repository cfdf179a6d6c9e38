"""Where the `filecue` command starts. It is outside the package, so that it runs before the package's imports."""

import os
import signal


def main() -> None:
    # Until a command takes the signal over there is nothing to clean up, and a KeyboardInterrupt in the middle of an
    # import would be printed as a traceback.
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda number, _: os._exit(128 + number))
    from filecue.cli.main import main as run

    run()
