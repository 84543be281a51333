import subprocess
import sys

import pytest
from nonmem.made_up import write_run

from ruvcheck.core.errors import InputError
from ruvcheck.programs.nonmem.outputs.locate import find_run, find_runs


@pytest.mark.parametrize("name", ["", "run1.lst", "run1.mod", "run1.ext", "sdtab1", "patab1"])
def test_any_file_of_a_run_finds_it(tmp_path, records, name):
    listing = write_run(tmp_path, records)
    run = find_run(tmp_path / name)
    assert (run.listing, run.control) == (listing, tmp_path / "run1.mod")


def test_other_files_are_no_run(tmp_path, records):
    write_run(tmp_path, records, sdtab11="TABLE NO.  1\n", notes_out="no $PROBLEM here", empty_lst="")
    (tmp_path / "folder").mkdir()
    for name in ("study.csv", "sdtab11", "notes.out", "empty.lst", "folder", "absent"):
        assert find_run(tmp_path / name) is None


def test_a_table_belongs_to_the_run_whose_echo_writes_it_whatever_its_name(tmp_path, records):
    listing = write_run(
        tmp_path, records, edit={"FILE=sdtab1": "FILE = './out.tab' ; FILE=sdtab1"}, out_tab="TABLE NO.  1\n"
    )
    (tmp_path / "run1.mod").write_text(
        listing.read_text().partition("NM-TRAN")[0].replace("'./out.tab' ;", "")
    )
    assert find_run(tmp_path / "out.tab").listing == listing
    assert find_run(tmp_path / "sdtab1") is None


def test_a_folder_lists_each_finished_run_once_and_in_order(tmp_path, records):
    text = write_run(tmp_path, records).read_text()
    for name in ("run10.OUT", "run2.ctl", "run2.ext", "run3.mod"):
        (tmp_path / name).write_text(text)
    assert [path.name for path in find_runs(tmp_path)] == ["run1.lst", "run2.ctl", "run10.OUT"]
    with pytest.raises(InputError, match=r"3 NONMEM runs \(run1.lst, run2.ctl, run10.OUT\)"):
        find_run(tmp_path)


def test_locating_imports_nothing_heavy():
    code = (
        "import sys, ruvcheck.programs.nonmem.outputs.locate;"
        "sys.exit(bool({'lark', 'llvmlite', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
