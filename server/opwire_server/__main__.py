import sys

from opwire_server._extra import naming_the_extra


def main() -> None:
    try:
        with naming_the_extra():
            from opwire_server import _cli
    except ModuleNotFoundError as missing:
        sys.exit(f"opwire-server: {missing}")
    _cli.main()


if __name__ == "__main__":
    main()
