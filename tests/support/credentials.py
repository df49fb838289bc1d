"""Fresh hits for the built-in rules, built at run time: `example("github-token", rng)`."""

from ibexd.core.detect.packs.examples import example

__all__ = ["example"]
