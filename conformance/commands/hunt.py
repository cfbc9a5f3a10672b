from conformance.commands.shared import Command

COMMANDS: dict[str, Command] = {}
