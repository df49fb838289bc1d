"""`ibexd demo`."""

import click

from ibexd.errors import first_error


@click.command()
@click.option("--stay", is_flag=True, help="Keep sample traffic flowing, for the dashboard.")
def demo(stay: bool) -> None:
    """Watch a reply being redacted. It needs no key and no network."""
    import trio

    from ibexd.demo.show import show

    try:
        trio.run(lambda: show(stay=stay))
    except BaseExceptionGroup as group:
        raise first_error(group) from None  # so that an expected one is told in a line
