"""What a worker process is started with."""

from conformance.collector import importing

if __name__ == "__main__":
    with importing():
        from conformance.checking.worker import main
    main()
