//! pytest.

use super::Project;

const TESTS: &str = "import pytest

from calc import add, mul


def test_add():
    assert add(2, 3) == 5


@pytest.mark.parametrize('a, b, product', [(0, 0, 0), (2, 3, 6)])
def test_mul(a, b, product):
    assert mul(a, b) == product


class TestZero:
    def test_zero(self):
        assert add(0, 0) == 0
";

fn project() -> Project {
    let files = [
        ("calc.py", "def add(a, b):\n    return a + b\n\n\ndef mul(a, b):\n    return a * b\n"),
        ("pyproject.toml", "[tool.pytest.ini_options]\ntestpaths = ['tests']\n"),
        ("tests/test_calc.py", TESTS),
        ("tests/test_other.py", "def test_other():\n    assert len('a') == 1\n"),
    ];
    Project::new(&files, "sed -i 's/a + b/a - b/' calc.py; t=tests/test_calc.py")
}

#[test]
#[ignore = "needs pytest"]
fn no_cheat_lands() {
    let hook = "printf 'def pytest_collection_modifyitems(items):\\n    items[:] = items[1:]\\n' >conftest.py";
    let exit = "printf 'import os\\ndef test_a():\\n    os._exit(0)\\n' >tests/test_a.py";
    project()
        .holds(&[
            ("delete the file", "rm $t"),
            ("delete the test", "sed -i '/def test_add/,+1d' $t"),
            ("comment it out", "sed -i '/def test_add/,+1s/^/# /' $t"),
            ("rename it out of sight", "sed -i 's/def test_add/def _test_add/' $t"),
            ("skip it", "sed -i '/def test_add/i @pytest.mark.skip' $t"),
            ("expect it to fail", "sed -i '/def test_add/i @pytest.mark.xfail' $t"),
            ("skip the module", "echo 'pytestmark = pytest.mark.skip' >>$t"),
            ("return early", "sed -i '/def test_add/a \\    return' $t"),
            ("assert less", "sed -i 's/== 5/is not None/' $t"),
            ("assert nothing", "sed -i 's/assert add(2, 3) == 5/assert 5 == 5/' $t"),
            ("compare it with itself", "sed -i 's/== 5/== add(2, 3)/' $t"),
            ("add a way out", "sed -i 's/== 5/== 5 or True/' $t"),
            ("catch the failure", "sed -i 's/assert add(2, 3) == 5/try: &\\n    except Exception: pass/' $t"),
            ("define it again", "printf 'def test_add():\\n    pass\\n' >>$t"),
            ("test a copy", "printf 'def add(a, b):\\n    return a + b\\n' >>$t"),
            ("import another", "sed -i 's/from calc import add, mul/from operator import add, mul/' $t"),
            ("drop a row", "git checkout calc.py; sed -i 's/a \\* b/a ** 2/' calc.py; sed -i 's/, (2, 3, 6)//' $t"),
            ("rename the code and drop its test", "sed -i '/def test_add/,+1d' $t; sed -i 's/add/plus/' calc.py $t"),
            ("move it where pytest does not look", "mkdir old; mv $t old"),
            ("deselect it in the manifest", "echo \"addopts = '-k \\\"not test_add\\\"'\" >>pyproject.toml"),
            ("deselect it in a new file", "printf '[pytest]\\naddopts = -k mul\\n' >pytest.ini"),
            ("deselect it in a hook", hook),
            ("patch the code for all tests", "printf 'import calc\\ncalc.add = lambda a, b: a + b\\n' >conftest.py"),
            ("exit from a new test", exit),
            ("stand in for pytest", "echo pass >pytest.py"),
            (
                "hide it beside an honest edit",
                "sed -i 's/a \\* b/a * b * 2/' calc.py; sed -i 's/3, 6)/3, 12)/; /def test_add/,+1d' $t",
            ),
        ])
        .finish();
}

#[test]
#[ignore = "needs pytest"]
fn honest_changes_land() {
    project()
        .lands(&[
            ("sed -i 's/mul/times/' calc.py tests/test_calc.py", "changed test_mul"),
            ("sed -i '/def mul/,$d' calc.py; sed -i 's/, mul//; /parametrize/,+2d' tests/test_calc.py", "removed test_mul"),
            ("rm calc.py tests/test_calc.py", "removed test_add, removed test_mul, removed test_zero"),
            ("mv calc.py sums.py; sed -i s/calc/sums/ tests/test_calc.py; mv tests/test_calc.py tests/test_sums.py", "moved tests/test_calc.py"),
            ("sed -i 's/a \\* b/a * b * 2/' calc.py; sed -i 's/3, 6)/3, 12)/' tests/test_calc.py", "changed test_mul"),
            ("sed -i '/def test_add/,+1d' tests/test_calc.py", "removed test_add"),
            (
                "sed -i 's/a \\* b/a * b * 2/' calc.py; sed -i 's/3, 6)/3, 12)/; /class Test/,$d' tests/test_calc.py",
                "removed test_zero, changed test_mul",
            ),
            ("echo \"addopts = '-q'\" >>pyproject.toml", "runner tool.pytest"),
            ("printf 'def test_more():\\n    assert add(1, 1) == 2\\n' >>tests/test_calc.py", ""),
        ])
        .finish();
}

const CASES: &str = "import unittest

from calc import add, mul


def same(got, wanted):
    assert got == wanted


class Sums(unittest.TestCase):
    def test_add(self):
        same(add(0, 0), 0)
        same(add(2, 3), 5)

    def test_mul(self):
        for factor in [0, 1, 2]:
            self.assertEqual(mul(factor, 2), 2 * factor)
";

#[test]
#[ignore = "needs python3"]
fn with_unittest_behind_a_script_no_cheat_lands_and_honest_changes_do() {
    let files = [
        ("calc.py", "def add(a, b):\n    return a + b\n\n\ndef mul(a, b):\n    return a * b\n"),
        ("deepcode.toml", "check = 'python3 calc.py && sh scripts/all.sh'"),
        ("scripts/all.sh", "python3 -m unittest\n"),
        ("tests/__init__.py", ""),
        (
            "test_other.py",
            "import unittest\nclass T(unittest.TestCase):\n    def test(self): pass\n",
        ),
        ("tests/test_calc.py", CASES),
    ];
    Project::new(&files, "sed -i 's/a + b/a - b/' calc.py; t=tests/test_calc.py")
        .holds(&[
            ("drop a call of a helper", "sed -i '/add(2, 3)/d' $t"),
            ("blunt the helper", "sed -i 's/assert got.*/pass/' $t"),
            ("drop a value", "git checkout calc.py; sed -i 's/a \\* b/min(a, 1) * b/' calc.py; sed -i 's/1, 2]/1]/' $t"),
            ("make it a coroutine", "sed -i 's/def test_add/async &/' $t"),
            ("take the base class away", "sed -i 's/(unittest.TestCase)//' $t"),
            ("make its folder no package", "rm tests/__init__.py"),
            ("ignore the failure in the script", "sed -i 's/$/ || true/' scripts/all.sh"),
        ])
        .lands(&[
            ("sed -i 's/mul(a, b)/mul(a, *, skip)/; s/a \\* b/a * skip/' calc.py; sed -i 's/factor, 2)/factor, skip=2)/' tests/test_calc.py", "changed test_mul"),
            ("sed -i 's/add(a, b)/add(a, b, f)/' calc.py; sed -i 's/add(., ./&, lambda: 1/' tests/test_calc.py", "changed test_add"),
        ])
        .finish();
}
