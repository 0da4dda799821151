"""A shortened sweep loses no instruction form, and keeps every case that it knows nothing about."""

from support import GOLDEN, cases

from harness import forms

RUNS = [forms.Run("golden", name, arch) for name, (row, _, _) in cases(GOLDEN).items() for arch in row["archs"]]


def executed(runs):
    return {form for run in runs if (profile := forms.current_profile(run)) for form in profile.forms}


def test_a_cover_executes_every_form_with_fewer_cases():
    chosen = forms.cover(RUNS)
    assert executed(chosen) == executed(RUNS)
    assert len(chosen) < len(RUNS) / 2, "run `python -m tools generate forms`"


def test_a_changed_case_is_always_chosen(monkeypatch):
    left_out = min({*RUNS} - forms.cover(RUNS))
    monkeypatch.setitem(forms.read_table(), left_out.key, forms.read_table()[left_out.key]._replace(digest="older"))
    assert left_out in forms.cover(RUNS)
