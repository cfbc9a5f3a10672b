from conformance.collector import importing


def main() -> None:
    with importing():
        from conformance import cli
    cli.main()


if __name__ == "__main__":
    main()
