"""The entry point of the `oclfilter` command and of `python -m oclfilter`."""

from .utils.system import raise_gc_threshold


def main() -> None:
    raise_gc_threshold()  # before the imports, during which collections would take several milliseconds
    from .cli.main import main as run_cli

    run_cli()


if __name__ == "__main__":
    main()
