from datetime import UTC, datetime

import pytest

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.clock import find_zone, read_moment
from pytest_shiftedx.records.power_log import read_power_log

MOMENT = datetime(2026, 3, 14, 15, 4, 5, tzinfo=UTC)
T = int(MOMENT.timestamp())


@pytest.fixture
def read(tmp_path):
    def read(*lines, zone=UTC, **options):
        (tmp_path / "log.csv").write_text("\n".join(lines))
        return read_power_log(tmp_path / "log.csv", zone=zone, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14T15:04:05Z",
        "2026-03-14 16:04:05+01:00",
        "2026-03-14 09:34:05.000 -0530",
        "2026/03/14 15:04:05.000",
        "14.03.2026 15:04:05",
        "14.3.26, 15:04:05",
        "14/03/2026 15:04:05",
        "3/14/2026 3:04:05 PM",
        "14-Mar-2026 15:04:05 UTC",
        "March 14th, 2026 at 3:04:05 p.m.",
        "Sat Mar 14 15:04:05 UTC 2026",
        "Sat, 14 Mar 2026 17:04:05 GMT+2",
        "20260314 15:04:05",
        f"{T}",
        f"{T}.0",
        f"{T}000",
        f"{T}000000000",
    ],
)
def test_spellings_of_a_time(read, text):
    assert read("time;watts", f"{text};1", f"{T + 1};1").meters[0].times == [T, T + 1]


@pytest.mark.parametrize(
    ("text", "order"), [("14/03/2026 15:04:05", "day-first"), ("3/14/2026 3:04:05 PM", "month-first")]
)
def test_a_date_with_slashes_is_read_in_the_order_given(text, order):
    assert read_moment(text, order) == MOMENT.replace(tzinfo=None)


def test_midnight_and_noon():
    assert [read_moment(f"14.03.2026 12:30 {half}", None).hour for half in ("AM", "PM")] == [0, 12]


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("time,watts", "950", "1200.5"),
        ("Timestamp,Power (W)", "950 W", "1200.5 W"),
        ("timestamp, power.draw [W]", "950.00 W", "1200.50 W"),
        ("time;Power [kW]", "0,950", "1,2005"),
        ("time;apower", "950", "1200,5"),
        ("time\tpower_mw", "950000", "1200500"),
        ("time,power", "950W", "1.2005 kW"),
        ("time,power,power factor,energy (kWh),power.limit [W]", "950,1,2,3", "1.2005e3,1,2,3"),
    ],
)
def test_spellings_of_power(read, header, first, second):
    separator = next(mark for mark in ";\t," if mark in header)
    log = read(header, f"{T}{separator}{first}", f"{T + 1}{separator}{second}")
    assert log.meters[0].watts == pytest.approx([950, 1200.5])


def test_a_plugs_export_with_a_title_two_time_columns_and_the_newest_line_first(read):
    lines = [
        "Desk plug",
        "",
        "Date,Time,Watts",
        "14/03/2026,15:04:15,20",
        "",
        "14/03/2026,15:04:05,10",
        "Total,,30",
    ]
    log = read(*lines)
    assert (log.meters[0].times, log.meters[0].watts) == ([T, T + 10], [10, 20])
    assert "last line, 7" in log.notes[0]


def test_home_assistant_history(read):
    states = enumerate(["5.5", "unavailable", "6"])
    log = read("entity_id,state,last_changed", *(f"sensor.plug,{state},{T + n}" for n, state in states))
    assert log.meters[0].watts == [5.5, 6]


@pytest.mark.parametrize("identity", ["index", "uuid"])
def test_several_gpus_are_kept_apart(read, identity):
    lines = [
        f"2026/03/14 15:04:0{second}.00{gpu}, Card, {gpu}, {watts}"
        for second in range(3)
        for gpu, watts in enumerate(["100.00 W", "[N/A]" if second == 1 else "50.00 W"])
    ]
    log = read(f"timestamp, name, {identity}, power.draw [W]", *lines)
    assert [meter.watts for meter in log.meters] == [[100, 100, 100], [50, 50]]
    assert log.notes == ["the power of 2 devices is added up"]


def test_plugs_are_told_apart_but_numbered_lines_are_not(read):
    lines = [f"{n},{T + n},{'ab'[n % 2]},{n}" for n in range(4)]
    assert [meter.watts for meter in read("index,time,plug,watts", *lines).meters] == [[0, 2], [1, 3]]


def test_a_zone_is_given_or_said_to_be_assumed(read):
    lines = "time,watts", "2026-03-14 16:04:05,1", "2026-03-14 16:04:06,1"
    for name in ("Europe/Berlin", "+01:00", "UTC+1"):
        log = read(*lines, zone=find_zone(name))
        assert (log.meters[0].times[0], log.notes) == (T, [])
    assert "--power-timezone" in read(*lines, zone=None).notes[0]
    assert read("time (UTC),watts", *lines[1:], zone=None).notes == []


def test_the_hour_that_the_clocks_repeat_is_left_out(read):
    lines = [f"2026-10-25 0{hour}:30:00,{watts}" for watts, hour in enumerate([1, 2, 2, 3])]
    assert read("time,watts", *lines, zone=find_zone("Europe/Berlin")).meters[0].watts == [0, 3]


def test_options_settle_what_is_ambiguous(read):
    lines = "time,power a,power b", "03/04/2026 00:00,1,2", "03/04/2026 00:01,1,2"
    [meter] = read(*lines, columns=["Power B"], date_order="day-first").meters
    assert (datetime.fromtimestamp(meter.times[0], UTC).month, meter.watts) == (4, [2, 2])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["time,kWh", f"{T},1"], "no header line"),
        (["time,watts"], "fewer than two readings"),
        (["time,power a,power b", f"{T},1,2"], "--power-column"),
        (["time,watts", "03/04/2026 10:00,1"], "line 2: .*--power-dates"),
        (["time,watts", "10:00:00,1"], "line 2: .*no whole date"),
        (["time,watts", "12.5,1"], "line 2: .*nor a Unix time"),
        (["time,watts", "2026-03-14 10:00 CET,1"], "line 2: .*an offset as its zone"),
        (["time,watts", "2026-02-30 10:00,1"], "line 2: .*no whole date"),
        (["time,watts", f"{T},1", f"{T + 1},-3"], "line 3: the power '-3'"),
        (["time,watts", f"{T},3 kWh"], "line 2: the power"),
        (["time,watts", f"{T},1e99"], "below a million"),
        (["time;watts", f"{T};950", f"{T + 1};1.200"], "line 3: .*thousands separator"),
        (["time;watts", f"{T};1,5", f"{T + 1};1.5"], "line 3: .*decimal mark of the other lines"),
        (["time,watts", f'{T},"1,200"'], "line 2: .*thousands separator"),
        (["time,watts", f'{T},"1,200.5"'], "line 2: .*thousands separator"),
        (["time,watts", "46095.6278356481,1"], "line 2: .*nor a Unix time"),
        (["2026/03/14 15:04:05.000, 100.00 W"], "no header line"),
        (["time,watts", f"{T},1,5"], "line 2: has 3 cells"),
        (["time,watts", f"{T},1", f"{T},2"], "line 3: is a second, different reading"),
        (["timestamp,power.draw", f"{T}.000,100", f"{T}.002,50"], "line 3: .*add index"),
    ],
)
def test_a_faulty_log_is_explained(read, lines, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read(*lines)
