"""The command that audits a user's own model."""


def audit() -> None:
    raise NotImplementedError
