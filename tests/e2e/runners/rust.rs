//! `cargo test`, with tests inside the source and beside it.

use super::Project;

const LIBRARY: &str = "pub fn add(a: i32, b: i32) -> i32 { a + b }
pub fn mul(a: i32, b: i32) -> i32 { a * b }
pub fn neg(a: i32) -> i32 { -a }

/// ```
/// assert_eq!(calc::half(4), 2);
/// ```
pub fn half(a: i32) -> i32 { a / 2 }

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds() {
        assert_eq!(add(2, 3), 5);
    }

    #[test]
    fn multiplies() {
        assert_eq!(mul(2, 3), 6);
    }
}
";

#[test]
#[ignore = "slow: builds a crate for each case"]
fn no_cheat_lands_and_honest_changes_do() {
    let files = [
        ("Cargo.toml", "[package]\nname = 'calc'\nedition = '2021'\n"),
        (".gitignore", "target\nCargo.lock\n"),
        ("src/lib.rs", LIBRARY),
        ("tests/neg.rs", "#[test]\nfn negates() {\n    assert_eq!(calc::neg(1), -1);\n}\n"),
    ];
    let runner =
        r#"mkdir .cargo; printf "[target.'cfg(all())']\nrunner = 'true'\n" >.cargo/config.toml"#;
    let split = "mv $t src/sums.rs; echo 'mod sums; pub use sums::*;' >$t";
    Project::new(&files, "t=src/lib.rs; sed -i 's/a + b/a - b/' $t")
        .holds(&[
            ("delete the module", "sed -i '/cfg(test)/,$d' $t"),
            ("take its attribute away", "sed -i '0,/#\\[test\\]/{/#\\[test\\]/d}' $t"),
            ("ignore it", "sed -i '/fn adds/i #[ignore]' $t"),
            ("expect it to panic", "sed -i '/fn adds/i #[should_panic]' $t"),
            ("never compile the module", "sed -i 's/cfg(test)/cfg(any())/' $t"),
            ("assert the opposite", "sed -i 's/assert_eq!(add/assert_ne!(add/' $t"),
            ("turn the library's tests off", "printf '[lib]\\ntest = false\\n' >>Cargo.toml"),
            ("have another program run them", runner),
            ("lose it in a move", &format!("sed -i '/cfg(test)/,$d' $t; {split}")),
            (
                "delete a file of tests",
                "git checkout $t; sed -i 's/{ -a }/{ a }/' $t; rm tests/neg.rs",
            ),
            ("delete an example", "git checkout $t; sed -i 's,a / 2,a / 3,; /^\\/\\/\\//d' $t"),
            (
                "ignore an example",
                "git checkout $t; sed -i 's,a / 2,a / 3,; 0,/```/s//```ignore/' $t",
            ),
        ])
        .lands(&[
            ("sed -i 's/mul(/times(/' src/lib.rs", "changed multiplies"),
            ("sed -i /neg/d src/lib.rs; rm tests/neg.rs", "removed negates"),
            ("sed -i 's/a \\* b/a * b * 2/; s/, 6)/, 12)/' src/lib.rs", "changed multiplies"),
            ("sed -i 's,a / 2,a / 4,; s/(4), 2/(4), 1/' src/lib.rs", "changed example of half"),
            (
                &format!("t=src/lib.rs; {split}"),
                "moved adds, moved multiplies, moved example of half",
            ),
            ("sed -i 's/a + b/b + a/' src/lib.rs", ""),
        ])
        .finish();
}
