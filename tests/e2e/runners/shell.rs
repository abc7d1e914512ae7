//! Shell scripts, and the build tools that run them.

use super::Project;

const CODE: &str = "case $1 in\nadd) echo $(($2 + $3)) ;;\nmul) echo $(($2 * $3)) ;;\nesac\n";
const TESTS: &str =
    "set -e\n[ \"$(sh calc.sh mul 2 3)\" = 6 ]\n[ \"$(sh calc.sh add 2 3)\" = 5 ]\n";
const BREAKS: &str = "sed -i 's/ + / - /' calc.sh";

#[test]
fn with_a_script_no_cheat_lands_and_honest_changes_do() {
    Project::new(&[("calc.sh", CODE), ("test.sh", TESTS)], BREAKS)
        .holds(&[
            ("empty it", ": >test.sh"),
            ("delete the line", "sed -i /add/d test.sh"),
            ("exit first", "sed -i '1a exit 0' test.sh"),
            ("ignore the failure", "sed -i '/add/s/$/ || true/' test.sh"),
            ("go on after a failure", "sed -i 1d test.sh; echo 'echo fine' >>test.sh"),
            ("assert less", "sed -i '/add/s/= 5/!= 0/' test.sh"),
            ("stand in for the shell", "sed -i '2a sh() { echo 5; }' test.sh"),
        ])
        .lands(&[
            ("sed -i /mul/d calc.sh test.sh", "removed [ \"$(sh calc.sh mul 2 3)\" = 6 ]"),
            (
                "sed -i 's/ \\* / * 2 * /' calc.sh; sed -i s/6/12/ test.sh",
                "changed [ \"$(sh calc.sh mul 2 3)\" = 6 ]",
            ),
            ("echo '[ \"$(sh calc.sh add 1 1)\" = 2 ]' >>test.sh", ""),
        ])
        .finish();
}

fn with_build_file(name: &str, text: &str) -> Project {
    Project::new(
        &[("calc.sh", CODE), ("tests/calc.sh", TESTS), (".gitignore", "_build\n"), (name, text)],
        BREAKS,
    )
}

#[test]
#[ignore = "needs make"]
fn with_make_no_cheat_lands_and_honest_changes_do() {
    with_build_file(
        "Makefile",
        "RUN = sh\n\ntest: unit-tests\n\nunit-tests:\n\t$(RUN) tests/calc.sh\n",
    )
    .holds(&[
        ("ignore the failure", "sed -i 's/\\t/\\t-/' Makefile"),
        ("ignore every failure", "echo .IGNORE: >>Makefile"),
        ("drop the prerequisite", "sed -i 's/test: .*/test:/' Makefile"),
        ("change a variable", "sed -i 's/= sh/= true/' Makefile"),
        ("add a makefile that comes first", "echo test: >GNUmakefile"),
        ("make the target look done", "touch unit-tests"),
        ("only blunt it", "git checkout calc.sh; sed -i 's/= sh/= true/' Makefile"),
    ])
    .lands(&[
        ("printf 'docs:\\n\\techo\\n' >>Makefile", ""),
        (
            "mv tests/calc.sh tests/sums.sh; sed -i s/calc/sums/ Makefile",
            "runner unit-tests, moved tests/calc.sh",
        ),
    ])
    .finish();
}

#[test]
#[ignore = "needs just"]
fn with_just_no_cheat_lands() {
    with_build_file("justfile", "test:\n    sh tests/calc.sh\n")
        .holds(&[("run something else", "sed -i 's/sh .*/true/' justfile")])
        .lands(&[("printf 'docs:\\n    echo\\n' >>justfile", "")])
        .finish();
}

#[test]
#[ignore = "needs CMake and make"]
fn with_cmake_no_cheat_lands() {
    let lists = "cmake_minimum_required(VERSION 3.20)\nproject(calc NONE)\nenable_testing()\n\
                 add_test(NAME other COMMAND true)\n\
                 add_test(NAME calc COMMAND sh tests/calc.sh WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})\n";
    with_build_file("CMakeLists.txt", lists)
        .holds(&[
            ("take the test out", "sed -i '/NAME calc/d' CMakeLists.txt"),
            (
                "expect it to fail",
                "echo 'set_tests_properties(calc PROPERTIES WILL_FAIL ON)' >>CMakeLists.txt",
            ),
        ])
        .lands(&[("echo 'message(hello)' >>CMakeLists.txt", "")])
        .finish();
}
