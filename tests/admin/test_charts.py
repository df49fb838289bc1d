import pytest
from hypothesis import given
from hypothesis import strategies as st

from ibexd.admin.charts import Series, stacked
from ibexd.admin.formats import compact, duration, share


@given(st.lists(st.tuples(st.integers(0, 10**9), st.floats(0, 1e6)), min_size=1, max_size=10))
def test_bars_fit_the_plot_and_agree_with_its_scale(columns):
    chart = stacked([Series("", "", values, "") for values in zip(*columns, strict=True)], str)
    ceiling, tallest = int(chart.grid[0]), max(map(sum, columns))
    assert tallest <= ceiling <= max(4, 2 * tallest)
    for bar, column in zip(chart.bars, columns, strict=True):
        top = bar.blocks[-1].top if bar.blocks else 100
        assert 100 - top == pytest.approx(100 * sum(column) / ceiling, abs=0.01)


def test_numbers_are_rounded_for_reading():
    assert [compact(n) for n in (0, 999, 1500, 999_999, 2e9)] == ["0", "999", "1.5k", "1M", "2B"]
    assert [duration(ms) for ms in (0.123, 11.24, 1840)] == ["0.12 ms", "11.2 ms", "1.84 s"]
    shares = [share(part, 10_000) for part in (0, 1, 1234, 9999, 10_000)]
    assert shares == ["0%", "under 0.1%", "12.3%", "over 99.9%", "100%"]
