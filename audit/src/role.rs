//! What part a file has in a project's tests, as its path shows.

use crate::manifest::Manifest;
use crate::syntax::Language;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Tests, and their helpers.
    Tests,
    /// A script that the check runs.
    Script,
    /// A snapshot, an expected output or an input of tests.
    Data,
    /// All of it configures a test runner.
    Config,
    /// Some of it says which tests run.
    Manifest(Manifest),
    /// Anything else. In Rust, this may have tests inside it.
    Code,
}

impl Role {
    pub fn of(path: &str) -> Self {
        let name = file_name(path);
        let config = regex!(
            r"(?x)(^|/)(
                \.?pytest\.(ini|toml) | tox\.ini | noxfile\.py | \.coveragerc
              | (site|user)customize\.py
              | (jest|vitest|vite|playwright|ava|karma|cypress)(\.[\w-]+)*\.(config|conf|workspace)(\.\w+)+
              | \.(mocharc|nycrc|c8rc|taprc)(\.\w+)? | mocha\.opts | \.npmrc | node\.config\.json
              | turbo\.json | nx\.json | pnpm-workspace\.yaml | bunfig\.toml
              | \.cargo/config(\.toml)? | nextest\.toml | go\.work
              | \.mvn/(maven|jvm)\.config | junit-platform\.properties | testng\.xml
              | CTestCustom\.cmake | \.rspec | phpunit\.xml(\.dist)?
            )$"
        );
        let in_tests = regex!(r"(?i)(^|/)(tests?|__tests__|__mocks__|e2e|\w+[._-]tests)/");
        let named_as_test = regex!(
            r"(?x)^(tests?|conftest|setupTests|(jest|vitest)\.setup)\.\w+$ | ^tests?[_-]
            | [._-](tests?|spec|test-d)\.\w+$ | [a-z0-9](Tests?|IT|Spec)\.\w+$ | ^Test[A-Z]\w*\.java$
            | \.(bats|t)$"
        );
        let is_data =
            regex!(r"(^|/)(testdata|__snapshots__|__fixtures__)/|\.(snap|snapshot|golden)$");
        let is_fixture = in_tests.is_match(path) && regex!(r"(^|/)fixtures?/").is_match(path);
        let is_code = Language::of(path).is_some();
        if is_data.is_match(path) || is_fixture {
            Self::Data
        } else if config.is_match(path) {
            Self::Config
        } else if let Some(manifest) = Manifest::of(name) {
            Self::Manifest(manifest)
        } else if is_code && (named_as_test.is_match(name) || path.starts_with("spec/")) {
            Self::Tests
        } else if !in_tests.is_match(path) || name.starts_with("README") {
            Self::Code
        } else if is_code {
            Self::Tests
        } else {
            Self::Data
        }
    }
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The name by which code refers to a file.
pub(crate) fn stem(path: &str) -> &str {
    let mut names = path.rsplit('/').map(|name| name.split('.').next().unwrap_or(name));
    names.find(|name| !["__init__", "index", "mod"].contains(name)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_show_roles() {
        let roles = [
            (Role::Tests, "test_a.py a/b_test.go a.test.tsx test/a.js src/test/java/A.java"),
            (Role::Tests, "conftest.py src/a/tests.rs src/CalcTest.kt spec/a_spec.rb test.sh"),
            (Role::Data, "tests/a.txt a/testdata/b.go tests/fixtures/package.json a.snap"),
            (Role::Config, "pytest.ini web/jest.config.js .mocharc.yml .cargo/config.toml"),
            (Role::Code, "latest.py contest/a.py attest.js specs/a.md test.txt tests/README.md"),
        ];
        for (role, paths) in roles {
            paths.split(' ').for_each(|path| assert_eq!(Role::of(path), role, "{path}"));
        }
    }
}
