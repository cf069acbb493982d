"""The real search on a recorded grid, as the benchmark `searching` runs it."""

from benchmarks import grids, replay


def test_a_replayed_search_keeps_to_its_launches_and_finds_the_large_gain(tmp_path):
    settings, launched = grids.load("script"), []
    source = replay.Resampled(settings, seed=0)
    launch = source.launcher()

    def counted(index):
        launched.append(index)
        return launch(index)

    winner = replay.tune(grids.trials("script", settings, tmp_path), settings, counted, 12, seed=0)
    assert 4 <= len(launched) <= 12
    assert source.scores[winner] > 1.25 * source.scores[0]
