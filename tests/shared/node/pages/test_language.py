import re
from functools import cache
from pathlib import Path
from string import Formatter

import pytest
from babel.messages.extract import extract_from_file

from spanwise.monitoring.wording import Wording, ruled_out
from spanwise.node.pages import charts, language
from spanwise.node.pages.formatting import in_zone, local, when
from spanwise.node.pages.templating import environment
from spanwise.notifications import messages
from spanwise.notifications.events import Event

ROOT = Path(__file__).parents[4]
OTHERS = [code for code in language.NAMES if code != "en"]
ASSEMBLED = (
    "{names} and",
    "its gateway ",
    "the modes have",
    "The effect of temp",
    "{name} is {n}",
    "mode {n} is",
    "{name}'s clock",
)
"""Sentences that their source builds from several pieces."""


@cache
def sources(suffix):
    folders = ("shared", "services", "cli", "lab")
    return {p: p.read_text() for each in folders for p in (ROOT / each).rglob(f"*{suffix}")}


def fields(text):
    return {name for _, name, _, _ in Formatter().parse(text) if name}


@pytest.mark.parametrize("code", OTHERS)
def test_the_catalogues_hold_every_message_with_its_fields_and_no_other(code):
    used = {
        message
        for suffix, method in {".py": "python", ".html": "jinja2.ext:babel_extract"}.items()
        for path, text in sources(suffix).items()
        if re.search(r"\b_\(", text)
        for _, message, *_ in extract_from_file(
            method, path, {"_": None}, options={"silent": "false"}
        )
    }
    files = language.catalogues(code)
    known = {key: text for file in files.values() for key, text in file.items()}
    assert len(used) > 200
    assert sorted(used - known.keys()) == []
    assert sorted(known.keys() - used - files[language.STORED].keys()) == []
    assert [key for key, text in known.items() if fields(key) != fields(text)] == []


@pytest.mark.parametrize("code", OTHERS)
def test_the_fixed_words_of_each_stored_sentence_are_still_in_the_source(code):
    """A sentence that is reworded at its source would silently stay English."""
    strings = re.sub(r"""["']\n +f?["']""", "", "\n".join(sources(".py").values()))
    missing = [
        form
        for form in language.catalogues(code)[language.STORED]
        if not form.startswith(ASSEMBLED)
        and max(re.split(r"\{\w+\}", form), key=len).strip() not in strings
    ]
    assert missing == []


def test_a_stored_summary_keeps_its_names_and_figures_and_moves_its_time():
    moved = Wording("open", "m", "mm").moved("moved", 0.0012, 1_768_464_000, 0.0003, 0.00005)
    with language.using("zh"):
        assert local(f"{moved}. {ruled_out(['temperature'])}", "Asia/Shanghai") == (
            "open 自 2026-01-15 16:00 UTC+8 起变动了 +1.2 mm（阈值 0.3 mm，离散度 0.05 mm）。"
            "已扣除温度的影响"
        )
        assert local("a, b not judged: its sensor is silent") == "a, b 未评估：传感器无数据"


def test_one_template_serves_each_reader_in_their_own_language():
    template = environment().from_string('{{ "not judged" | local }}')
    with language.using("zh"):
        assert template.render() == "未评估"
    assert template.render() == "not judged"


def test_a_notification_is_in_its_routes_language_and_its_structures_time_zone():
    incident = {"id": "i1", "structure": "桥", "level": "alarm", "opened": 0, "active": True}
    incident["summary"] = "tilt broke its limit (above 2 mrad): 3 mrad"
    event = Event(event="opened", at=0, gateway="gw", incident=incident, time_zone="Asia/Shanghai")
    with language.using("zh"):
        assert messages.single(event, 600) == (
            "[报警] 桥：新告警",
            "tilt 超限（高于 2 mrad）：3 mrad\n自 1970-01-01 08:00 UTC+8 起（10 分钟前）。\n"
            "告警 i1，位于 gw。",
        )


def test_a_sentence_of_an_unknown_form_stays_whole():
    with language.using("zh"):
        for text in ("it was fine 3 days", "a not judged: {who} knows why", "long ago"):
            assert local(text) == text


def test_no_text_from_a_node_makes_translation_search_for_long():
    """With backtracking, these would outlast the test's time limit."""
    with language.using("zh"):
        for piece in (" has moved by  since , against a threshold of ", "3 s ago; x; ", "a: "):
            text = (piece * 400)[:990] + "!"
            assert language.translated(text) == text


def test_ticks_fall_on_local_midnights_across_a_change_of_the_clocks():
    with in_zone("Europe/Berlin"):
        start = 1_774_570_000  # 27 March 2026, two days before summer time
        ticks = charts.times(start, start + 3.5 * 86_400).ticks
        assert {when(t, "%H:%M") for t in ticks} == {"00:00"}
        assert list(ticks.values()) == ["28 Mar", "29 Mar", "30 Mar"]
