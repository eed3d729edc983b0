from tests.bench.figures import Figure, interleaved


def test_a_ratio_of_medians_past_its_target_is_a_miss():
    figure = Figure("rebuild", [12, 12, 90], "s", target=1.15, baseline=[1, 10, 10])
    assert figure.missed
    assert str(figure).endswith("1.20x  target 1.15x MISS")


def test_a_figure_at_its_target_is_no_miss():
    assert str(Figure("memory", [80], "MB", target=80)).endswith("target 80 MB")


def test_runs_alternate():
    clock = iter(range(4))
    assert interleaved(2, {"ours": clock.__next__, "bare": clock.__next__}) == {"ours": [0, 3], "bare": [1, 2]}
