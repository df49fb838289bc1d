"""`ibexd demo`."""

import click


@click.command()
@click.option("--stay", is_flag=True, help="Keep sample traffic flowing, for the dashboard.")
def demo(stay: bool) -> None:
    """Watch a reply being redacted. It needs no key and no network."""
    import trio

    from ibexd.demo.show import show

    trio.run(lambda: show(stay=stay))
