"""The subcommands of `conformance`, a module for each."""
