import pandas as pd
import pytest


def test_the_upgrade_fails_the_gate_though_its_accuracy_rose(command, write_upgrade):
    files = write_upgrade(1_000, 0, "old.jsonl"), write_upgrade(0, 1_000, "new.jsonl")
    done = command("compare", *files, "--cost", "C=100")
    assert done.status == 1
    assert all(figure in done.out for figure in ("0.275", "1.025", "0.923", "0.965"))
    assert command("compare", *files, "--json").json["failed"] == ["C"]


@pytest.mark.parametrize(("floor", "status"), [(0.7, 0), (0.9, 1)])
def test_an_unchanged_model_passes_unless_it_is_under_a_floor(floor, status, command, write_upgrade):
    name = write_upgrade(1_000, 0)
    assert command("compare", name, name, "--min-recall", f"C={floor}").status == status


def test_two_columns_of_one_file_can_be_compared(command, write):
    name = write("truth,old,new\n" + "a,a,a\nb,b,a\n" * 20)
    done = command("compare", name, name, "--prediction", "old", "--new-prediction", "new", "--json")
    assert "b" in done.json["failed"]


def test_two_samples_of_one_model_with_1000_classes_pass(command, shared):
    rows = pd.read_csv(shared / "data/imagenet_val.csv").sample(frac=1, random_state=0)
    rows[:25_000].to_csv("old.csv")
    rows[25_000:].to_csv("new.csv")
    assert command("compare", "old.csv", "new.csv").status == 0


@pytest.mark.parametrize("flags", ["", "--min-recall abuse=0.5", "--min-recall abuse=0.5 --allow-absent"])
def test_a_class_that_the_new_file_lacks_leaves_the_gate_undecided(flags, command, write):
    files = write("truth,pred\nok,ok\nabuse,abuse\n", "old.csv"), write("truth,pred\nok,ok\n", "new.csv")
    done = command("compare", *files, *flags.split())
    assert (done.status, done.out.splitlines()[-1][:10]) == (1, "UNDECIDED:")
    assert command("compare", *files, "--allow-absent").status == 0


def test_a_failed_segment_its_level_the_groups_and_the_columns_are_shown(command, write):
    name = write("truth,old,new,site\n" + "a,a,a,x\nb,b,b,x\n" * 500 + "a,a,b,y\n" * 20)
    flags = "--prediction old --new-prediction new --by site --group all=a,b"
    out = " ".join(command("compare", name, name, *flags.split()).out.split())
    for shown in ("site = y, tested at 0.0125", "a worse 1.000 → 0.000", "tested at 0.025", "all unchanged"):
        assert shown in out
    assert "old events.csv, column old" in out


@pytest.mark.parametrize("mistake", [["--alpha", "abc"], ["--truth", "absent"]])
def test_an_error_does_not_leave_an_earlier_page_in_place(mistake, command, write, tmp_path):
    name = write("truth,pred\na,a\n")
    assert command("compare", name, name, "--html", "gate.html").status == 0
    assert command("compare", name, name, *mistake, "--html", "gate.html").status == 2
    assert "would overwrite" in command("compare", name, name, "--html", name).err
    assert (tmp_path / name).read_text().startswith("truth")
    assert "without a result" in (tmp_path / "gate.html").read_text()


def test_a_class_in_no_group_is_not_tested_again_among_the_groups(command, write):
    name = write("truth,pred\na,a\nb,b\nc,c\n")
    done = command("compare", name, name, "--group", "g=a,b", "--json", "--html", "gate.html")
    assert list(done.json["groups"]["classes"]) == ["g"]
