"""Tables as people save them."""

import re
from pathlib import Path

import numpy as np
import pytest

import sheeprl
from sheeprl.errors import UserError

CLEAN = "time,T °C,Q1,score,batch,note\n"
CLEAN += "0,20.5,1,-0.125,a,x\n1,21.25,0,1.5,a,\n2,1022,1,2.5,a,\n3,23.5,0,3,b,\n4,4,1,0,b,\n"
COLUMNS = {"observations": ["T °C"], "actions": "Q1", "rewards": "score", "episode": "batch"}
SEMICOLONS = CLEAN.replace(",", ";")
QUOTED = re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN)


def read(content, name="a.csv", columns=COLUMNS, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(sheeprl.episodes(name, columns=columns, **options))


HABITS = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands commas": CLEAN.replace("1022", '"1,022.0"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1022", "1.022,0"),
    "thousands spaces": CLEAN.replace("1022", "1\N{NO-BREAK SPACE}022"),
    "quoted numbers": QUOTED,
    "quoted decimal commas": QUOTED.replace(".", ","),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "a title": "Q1 and the score, by batch\n\n" + CLEAN,
    "a padded title": "Plant 7;;;;;\n;;;;;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("a,\n", "a,\n\n,,,,,\n") + "\n \n",
    "other letter case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", ", "),
    "short rows": CLEAN.replace(",\n", "\n"),
    "a note of two lines": CLEAN.replace(",x", ',"x,\ny"'),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_of_saving_changes_nothing(habit):
    found = [
        [episode[key].tolist() for key in ("observations", "actions", "rewards")] for episode in read(HABITS[habit])
    ]
    assert found == [[[[20.5], [21.25], [1022]], [1, 0], [-0.125, 1.5]], [[[23.5], [4]], [0], [3]]]


FAULTS = {
    "row 3, column T °C holds no finite number": CLEAN.replace("21.25", ""),
    "row 6, column score holds no finite number": "Title\n\n" + CLEAN.replace("\n1,", "\n\n1,").replace("1.5", "n/a"),
    "row 2, column Q1 .* data.action_leads_to_row=True": CLEAN.replace("20.5,1", "20.5,"),
    "row 3 has more cells": CLEAN.replace("1.5,a,", "1,5,a,x"),
    "row 4 has a number whose point or comma may mark the thousands. .* data.decimal": CLEAN.replace("1022", '"1,022"'),
    "row 4 has a number whose": SEMICOLONS.replace(".", ",").replace("1022", "1.022"),
    "row 6 returns to the episode a": CLEAN.replace("0,b", "0,a"),
    "it has no column score, only .* Did you mean scores": CLEAN.replace("score", "scores"),
    "it has 2 columns Q1": CLEAN.replace("note", "Q1"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_file_row_and_column(message):
    with pytest.raises(UserError, match=rf"a\.csv: {message}"):
        read(FAULTS[message])


def test_the_decimal_mark_settles_marks_of_thousands():
    np.testing.assert_equal(read(CLEAN.replace("1022", '"1,022"'), decimal="point"), read(CLEAN))
    np.testing.assert_equal(read(HABITS["decimal commas"].replace("1022", "1.022"), decimal="comma"), read(CLEAN))


def test_without_columns_they_are_listed():
    with pytest.raises(UserError, match=r"columns are time, T °C, Q1, score, batch, note\. .*data\.columns\.actions="):
        read(HABITS["a padded title"], columns={})


def test_names_stay_text():
    name = "a'); SELECT 1 -- [x]"
    Path("a'); SELECT 1 -- x.csv").write_text("another file")
    np.testing.assert_equal(read(CLEAN.replace("Q1", name), f"{name}.csv", COLUMNS | {"actions": name}), read(CLEAN))
