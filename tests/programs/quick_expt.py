"""expt without its last two steps, pictures and MLflow, which take six seconds a sweep."""

from expt.cli import main


def quickly(argv, whole=main.run_verb):
    """Import only here, where expt has begun to handle signals."""
    from expt.driver import publishing

    publishing.track = lambda *_: True
    publishing.preload = lambda: None
    publishing.drawer = lambda result: list
    return whole(argv)


main.run_verb = quickly
main.script()
