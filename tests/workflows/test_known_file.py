"""The file of known failures reads back as it was written, and keeps its comments."""

import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from reducer.workflows.triage.entries import Entry
from reducer.workflows.triage.known import Known

PATH = Path("known.toml")
WORDS = st.lists(st.text("ab[]#\"'\\\n =é", min_size=1, max_size=5), unique=True, max_size=3).map(sorted)
ENTRY = st.builds(
    Entry, st.just("compilation"), signature=WORDS, reduced=st.booleans(), models=WORDS, issues=WORDS
)
ENTRIES = st.dictionaries(st.sampled_from(["abs-1", "cos-2", "erf-3", "sin-4"]), ENTRY)


@given(ENTRIES, ENTRIES)
def test_an_update_is_sorted_reads_back_and_keeps_each_comment_with_its_bug(first, second):
    PATH.unlink(missing_ok=True)
    Known(PATH, may_be_new=True).write(first, {})
    PATH.write_text(re.sub(r"(?m)^\[(.*)\]$", r"# above \1\n[\1]  # beside \1", PATH.read_text()))
    Known(PATH, may_be_new=False).write(second, {})
    text, again = PATH.read_text(), Known(PATH, may_be_new=False)
    assert list(again.entries.items()) == sorted(second.items())
    for name in first.keys() & second.keys():
        assert f"# above {name}\n[{name}]  # beside {name}\n" in text
    again.write(second, {})
    assert PATH.read_text() == text


def test_a_comment_on_a_model_stays_when_others_come_and_go():
    models = '[\n  "a",\n  "c",  # since March\n]'
    PATH.write_text(f'# ours\n\n[sin-1]\nstage = "Compilation"\nmodels = {models}\nissues = "#7"')
    known = Known(PATH, may_be_new=False)
    assert known.entries == {"sin-1": Entry("compilation", models=["a", "c"], issues=["#7"])}
    known.write({"sin-1": Entry("compilation", models=["b", "c", "d"], issues=["#7"])}, {})
    assert PATH.read_text().startswith("# ours\n")
    assert 'models = [\n  "b",\n  "c",  # since March\n  "d",\n]' in PATH.read_text()


COMMENTED = """\
# top

format = 1

# above cos, apart

# above cos
[cos-2]  # beside cos
stage = "compilation"
signature = ["a # that is no comment"]
models = [
  "a",  # beside a
  # above c
  "c",
]
issues = [
  "#7",  # beside 7
]
# below cos

# above sin, apart

[sin-4]
stage = "compilation"  # beside the stage
ops = [
  "Sin",  # beside an op
]

# the end
"""


@given(ENTRIES)
def test_no_comment_is_lost_whatever_comes_and_goes(entries):
    PATH.write_text(COMMENTED)
    Known(PATH, may_be_new=False).write(entries, {})
    text = PATH.read_text()
    assert Known(PATH, may_be_new=False).entries == entries
    for comment in re.findall(r"(?m)# (?!that).*$", COMMENTED):
        assert text.count(f"{comment}\n") == 1
    assert "no comment" not in text and text.startswith("# top\n")
    Known(PATH, may_be_new=False).write(entries, {})
    assert PATH.read_text() == text


def test_comments_stay_in_their_places_when_a_neighbour_goes_and_a_link_comes():
    PATH.write_text(COMMENTED)
    known = Known(PATH, may_be_new=False)
    known.entries["cos-2"].issues.append("#8")
    known.write(known.entries, {})
    assert '  "#7",  # beside 7\n  "#8",\n]' in PATH.read_text()
    Known(PATH, may_be_new=False).write({"sin-4": known.entries["sin-4"], "tan-5": Entry("setup")}, {})
    text = PATH.read_text()
    assert "# above sin, apart\n\n[sin-4]" in text
    assert re.search(
        r"(?s)\[tan-5\].*# the end\n\n# From \[cos-2\], on lines that are gone:\n# above cos", text
    )


def test_a_comment_right_below_the_last_table_stays_with_it():
    PATH.write_text('format = 1\n[sin-4]\nstage = "setup"\n# about the sine\n')
    Known(PATH, may_be_new=False).write({"sin-4": Entry("setup"), "tan-5": Entry("setup")}, {})
    assert PATH.read_text().index("# about the sine") < PATH.read_text().index("[tan-5]")
