"""The `ferrule` command."""

from __future__ import annotations

import errno
import io
import os
import stat
import sys
import warnings
from typing import Any

import click

from ferrule.cli.commands import bench, cache, chat, check, compare, doctor, info, profile, run
from ferrule.cli.display import printable
from ferrule.errors import BackendUnavailable, FerruleError

BAD_INPUT, BACKEND_UNAVAILABLE, INTERRUPTED = 2, 3, 130
#: For errors whose advice is in Python's terms.
_OPTIONS = {"shapes=": "shapes= is --shape NAME=SIZES", "as the signature": "that is --signature NAME"}


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        _prepare_streams()
        # On Windows click does a shell's work on *, ? and $NAME, even in quotes. That would change a prompt.
        return super().main(*arguments, windows_expand_args=sys.argv[1:2] != ["chat"], **options)

    def invoke(self, ctx: click.Context) -> Any:
        """A user's mistake gets a message and an exit status, never a traceback."""
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: _complain("Warning", message)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly.
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)  # click's own status would say that a check failed.
        except OSError as error:
            if _is_closed_pipe_on_windows(error):
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the last flush would fail as well
                ctx.exit(1)
            _complain("Error", f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
            ctx.exit(BAD_INPUT)
        except MemoryError as error:
            _complain("Error", f"Out of memory. {error}")
            ctx.exit(BAD_INPUT)
        except FerruleError as error:
            options = [f"On the command line, {option}." for words, option in _OPTIONS.items() if words in str(error)]
            _complain("Error", "\n".join([str(error), *options]))
            ctx.exit(BACKEND_UNAVAILABLE if isinstance(error, BackendUnavailable) else BAD_INPUT)


def _prepare_streams() -> None:
    for stream in (sys.stdin, sys.stdout, sys.stderr) if sys.platform == "win32" else ():
        # Its console takes any text, but pipes and files would get a code page of 256 letters.
        if isinstance(stream, io.TextIOWrapper) and not os.environ.get("PYTHONIOENCODING"):
            stream.reconfigure(encoding="utf-8", errors="strict" if stream is sys.stdin else "backslashreplace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A model's names may be in any script.


def _is_closed_pipe_on_windows(error: OSError) -> bool:
    """Writing to one is only an "invalid argument" there."""
    if sys.platform != "win32" or error.errno != errno.EINVAL or error.filename or error.winerror:
        return False
    return stat.S_ISFIFO(os.fstat(1).st_mode)


def _complain(label: str, message: object) -> None:
    text = "\n".join(map(printable, str(message).split("\n")))
    click.echo(f"{click.style(label, fg='red' if label == 'Error' else 'yellow', bold=True)}: {text}", err=True)


@click.group(
    cls=_Commands,
    commands=[
        bench.bench,
        cache.cache,
        chat.chat,
        check.check,
        compare.compare,
        doctor.doctor,
        info.info,
        profile.profile,
        run.run,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(None, "-V", "--version", package_name="ferrule", message="ferrule %(version)s")
def main() -> None:
    """Run, inspect and measure ONNX, TFLite, MNN and TNN models, and talk to language models.

    MODEL is a file or hf://owner/repo/path, or a language model's folder. Every command takes --json.

    Exit status: 0 done; 1 a check or comparison failed; 2 bad usage, input or model; 3 backend unavailable.
    """
