"""Arguments in, one workflow out."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from lit_gnn import __version__
from lit_gnn.commands import COMMANDS, shipped_configs
from lit_gnn.errors import Stopped, UserError, suggest
from lit_gnn.process import signals, slurm

HELP = """\
usage: lit-gnn COMMAND [options]

Trains graph neural networks on nodes, links, edges and graphs.

{commands}

  lit-gnn fit --config node/example
  lit-gnn fit --config node/tables --data.source.nodes n.csv --data.source.edges e.csv --data.target kind

`lit-gnn COMMAND --help` lists a command's options; `--config NAME --print_config` shows every setting."""


def _workflow(command: str) -> str | None:
    if command not in COMMANDS or command == "configs":
        return None
    return f"lit_gnn.workflows.{'score' if command in ('validate', 'test') else command}"


def _dispatch(command: str, args: list[str]) -> None:
    if command in ("-h", "--help"):
        print(HELP.format(commands="\n".join(f"  {name:<10}{text}" for name, text in COMMANDS.items())))
    elif command == "--version":
        print(f"lit-gnn {__version__}")
    elif command == "configs":
        for name, path in shipped_configs().items():
            print(f"{name:<26}{path.read_text(encoding='utf-8').partition(chr(10))[0].lstrip('# ')}")
    elif module := _workflow(command):
        import_module(module).main(command, args)
    else:
        raise UserError(f"There is no command '{command}'. {suggest(command, COMMANDS)}")


def _run_to_end(command: str, args: list[str]) -> None:
    try:
        _dispatch(command, args)
    except Stopped as stop:
        with signals.listening(lambda number: None):  # a requeue is answered with SIGTERM
            if str(stop):
                print(stop, file=sys.stderr)
            slurm.requeue_on(stop.signal_number)
        raise SystemExit(130) from None


def main(args: Sequence[str] | None = None) -> None:
    """Runs one command. Bad input ends in a short message and SystemExit."""
    command, *rest = map(str, (sys.argv[1:] if args is None else args) or ["--help"])
    try:
        with signals.listening():
            _run_to_end(command, rest)
    except BrokenPipeError:  # the reader of our output, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(1) from None
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None


def run() -> None:
    """The program's entry point."""
    from lit_gnn.process.startup import tune_process

    try:
        if module := _workflow(sys.argv[1] if sys.argv[1:] else ""):
            tune_process(module)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    main()
    gc.freeze()  # spares the collections at exit
