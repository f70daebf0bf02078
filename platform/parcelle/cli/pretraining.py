from parcelle.cli.arguments import Commands


def register(commands: Commands) -> None:
    pass
