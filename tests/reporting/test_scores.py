"""Tables of final scores."""

import csv
from pathlib import Path

import pytest
import yaml

from tests.support import tiny

SCORES = [-100, 2, 3, 7, 8, 9, 10, 500]


@pytest.fixture(autouse=True)
def runs():
    tree = tiny.config().to_tree() | {"exp_name": "a|b"}
    for seed, (env, score) in enumerate([*(("=1+1", score) for score in SCORES), ("Ölenv", 4)]):
        (folder := Path(f"runs/{seed}/version_0")).mkdir(parents=True)
        (folder / "config.yaml").write_text(yaml.safe_dump(tree | {"seed": seed, "env": tree["env"] | {"id": env}}))
        rows = ["policy_step,env,return,length", "89,0,999,1", f"91,0,{score - 1},1", f"100,0,{score + 1},1", ""]
        (folder / "episodes.csv").write_text("\n".join(rows))


def test_a_table_has_each_seed_the_mean_and_the_interquartile_mean_with_a_seeded_interval(command):
    assert [command("runs", "--out", out, entry="plot").code for out in ("a.csv", "b.CSV", "a.md")] == [0, 0, 0]
    many, one = csv.DictReader(Path("a.csv").read_text(encoding="utf-8").splitlines())
    assert (many["env"], many["seeds"], many["scores"]) == ("'=1+1", "0 1 2 3 4 5 6 7", "'-100 2 3 7 8 9 10 500")
    assert (many["mean"], many["iqm"]) == ("54.875", "6.75") and -100 < float(many["iqm_low"]) < 6.75 < float(
        many["iqm_high"]
    )
    assert list(one.values()) == ["Ölenv", "a|b", "100", "8", "4", "4", "4", "", ""]
    assert Path("a.csv").read_bytes() == Path("b.CSV").read_bytes()
    assert Path("a.md").read_text(encoding="utf-8").endswith("| Ölenv | a\\|b | 100 | 8 | 4 | 4 | 4 |  |  |\n")


def test_a_figure_can_be_a_pdf(command):
    assert command("runs/8", "--out", "a.pdf", entry="plot").code == 0 and Path("a.pdf").read_bytes()[:4] == b"%PDF"
