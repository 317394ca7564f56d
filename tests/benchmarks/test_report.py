"""From a benchmark's JSON to the evaluation."""

import json
import shutil
import textwrap

import pytest
import report
import results
from trials import figures, hard, loss
from trials.load import LOADS
from trials.plans import HARD_FAULTS
from trials.runner import Series, Trial

DOCS = results.ROOT / "docs"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(results.FOLDER_VARIABLE, str(tmp_path / "bench"))
    return tmp_path / "bench"


def page(tmp_path, *markers):
    blocks = (f"About {each}.\n<!-- results: {each} -->\nold\n<!-- end -->\n" for each in markers)
    (tmp_path / report.PAGE).write_text("".join(blocks))
    return tmp_path / report.PAGE


def record(name, met=True):
    with results.recording(name, exit_on_miss=False) as run:
        run.table("first", ["a", "b"], [[1, "x|y"]], "A note.")
        run.table("second", ["c"], [[name]])
        run.target("fast", "1 ms", met)
    return run


def test_blocks_are_rewritten_and_one_without_results_is_left(folder, tmp_path):
    path = page(tmp_path, "targets", "one/first", "one", "absent")
    run = record("one", met=False)
    report.publish(folder, tmp_path)
    text = path.read_text()
    assert "| one | fast | 1 ms | **missed** |" in text
    assert textwrap.dedent("""\
        <!-- results: one/first -->

        | a | b |
        |---|---|
        | 1 | x\\|y |

        A note.

        <!-- end -->
        About one.
        <!-- results: one -->

        | c |
        |---|
        | one |

        Measured by""") in text  # fmt: skip
    assert run.machine in text
    assert text.endswith("<!-- results: absent -->\nold\n<!-- end -->\n")
    report.publish(folder, tmp_path)
    assert path.read_text() == text


def test_targets_of_earlier_runs_stay(folder, tmp_path):
    path = page(tmp_path, "targets")
    for name in ("one", "two"):
        shutil.rmtree(folder, ignore_errors=True)
        record(name)
        report.publish(folder, tmp_path)
    assert "| one | fast | 1 ms | met |\n| two | fast | 1 ms | met |" in path.read_text()


def test_a_missed_target_exits_with_3_after_saving(folder):
    with pytest.raises(SystemExit) as exit_, results.recording("one") as run:
        run.target("fast", "1 h", False)
    assert exit_.value.code == 3
    assert results.load(folder / "one.json") == run


def test_an_interrupted_run_keeps_its_trials_and_is_not_published(folder, tmp_path):
    def interrupted():
        with results.recording("one") as run, figures.collecting(run) as found:
            found.append(Series("begun"))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert results.load(folder / "one.json").raw["series"][0]["name"] == "begun"
    path = page(tmp_path, "one")
    report.publish(folder, tmp_path)
    assert "\nold\n" in path.read_text()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(json.dumps({"version": 2}), "version 2"), ("{", "not a benchmark's"), ("[]", "not a")],
)
def test_unusable_results_are_refused(tmp_path, content, complaint):
    (tmp_path / "one.json").write_text(content)
    with pytest.raises(results.ResultError, match=complaint):
        results.load(tmp_path / "one.json")


def test_a_block_with_no_end_does_not_swallow_the_next():
    with pytest.raises(results.ResultError, match="no line"):
        report.render("<!-- results: a -->\nprose\n<!-- results: b -->\n<!-- end -->\n", {})


def test_the_evaluation_and_its_plots_render_from_raw_trials(folder, tmp_path):
    def cuts(outage_ms):
        return [
            Trial(each.target, each.kind, None, each.direction, 1, 0, 0, 1, 0, outage_ms=outage_ms)
            for each in HARD_FAULTS
        ]

    with results.recording("hard", False) as run, figures.collecting(run) as found:
        for rank, name in enumerate(hard.TRIALS):
            found += [Series(name, load, cuts(1 + 7 * rank)) for load in LOADS]
        hard.summarise(run, found)
    with results.recording("loss", False) as run, figures.collecting(run) as found:
        lossy = Trial("h0/rail0", "loss", "1%", "tx", 1, 0, 0, 1, 0, True, "degraded", 20, lost=9)
        found.append(Series("Railguard", trials=[lossy]))
        loss.summarise(run, found)
    shutil.copy(DOCS / report.PAGE, tmp_path)
    report.publish(folder, tmp_path)
    text = (tmp_path / report.PAGE).read_text()
    assert "| 15.0 times: 1.00 ms against 15.0 ms | met |" in text
    assert "| hard | at least 200 hard faults | 6 | **missed** |" in text
    assert "| 1% | 1 | 1 | - | degraded (1) | 1 | 20.0 ms | 9 |" in text
    for name in ("outage.png", "loss-sweep.png"):
        assert f"]({name})" in text
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


def test_the_published_tables_are_those_of_the_published_results():
    runs = {run.name: run for run in map(results.load, sorted(DOCS.glob("results/*.json")))}
    text = (DOCS / report.PAGE).read_text()
    assert report.render(text, runs) == text
