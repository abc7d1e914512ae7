//! Projects that are built with Maven, Gradle, make, just or CMake, or tested by a script.

use super::{Folder, Recipe};

pub(super) fn jvm(folder: &Folder) -> Option<Recipe> {
    let has_tests = || {
        let mut sets =
            folder.files.iter().filter_map(|file| file.split_once("src/")?.1.split_once('/'));
        sets.any(|(set, _)| set == "test" || set.ends_with("Test"))
    };
    let check = |wrapper: &str, installed: &str, arguments: &str| {
        // A wrapper that was committed on Windows is not executable.
        let program = if folder.has(wrapper) { &format!("sh ./{wrapper}") } else { installed };
        has_tests().then(|| format!("{program} {arguments}"))
    };
    let gradle = ["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"];
    if folder.has("pom.xml") {
        let (check, target) = (check("mvnw", "mvn", "-B test"), Some("target"));
        Some(Recipe { name: "Maven", check, setup: None, warm: target, artifacts: target })
    } else if gradle.iter().any(|file| folder.has(file)) {
        // A daemon would be ended with the check anyway.
        let check = check("gradlew", "gradle", "--no-daemon test");
        let (warm, artifacts) = (Some(".gradle"), Some("build"));
        Some(Recipe { name: "Gradle", check, setup: None, warm, artifacts })
    } else {
        None
    }
}

/// For a project whose language does not say how to test it.
pub(super) fn general(folder: &Folder) -> Option<Recipe> {
    let run = |name, files: &[&str]| {
        let text = folder.read(files.iter().find(|file| folder.has(file))?);
        let target = ["test", "tests", "check"].into_iter().find(|it| has_target(&text, it))?;
        Some(Recipe { name, check: Some(format!("{name} {target}")), ..Recipe::default() })
    };
    run("make", &["GNUmakefile", "makefile", "Makefile"])
        .or_else(|| run("just", &["justfile", "Justfile", ".justfile"]))
        .or_else(|| cmake(folder))
        .or_else(|| script(folder))
}

/// Whether a makefile has such a rule, or a justfile such a recipe that needs no arguments.
fn has_target(text: &str, target: &str) -> bool {
    text.lines().filter(|line| !line.starts_with([' ', '\t', '#'])).any(|line| {
        let Some((head, rest)) = line.trim_start_matches('@').split_once(':') else { return false };
        head.split_whitespace().any(|word| word == target)
            && !rest.trim_start_matches(':').starts_with('=')
            && !head.split_whitespace().any(|word| word.ends_with('=') || word.starts_with('+'))
    })
}

fn cmake(folder: &Folder) -> Option<Recipe> {
    let text = folder.read("CMakeLists.txt").to_lowercase().replace(' ', "");
    let check = "cmake -S . -B _build && cmake --build _build -j \"$(getconf _NPROCESSORS_ONLN)\" && \
                 ctest --test-dir _build --output-on-failure --no-tests=error";
    (text.contains("enable_testing(") || text.contains("include(ctest)")).then(|| Recipe {
        name: "CMake",
        check: Some(check.into()),
        setup: None,
        warm: Some("_build"),
        artifacts: Some("_build"),
    })
}

fn script(folder: &Folder) -> Option<Recipe> {
    const NAMES: &str = "test.sh tests.sh run_tests.sh run-tests.sh runtests.sh scripts/test.sh \
                         tests/run.sh test/run.sh check.sh";
    let file = NAMES.split(' ').find(|file| folder.has(file))?;
    let is_bash = folder.read(file).lines().next().is_some_and(|line| line.contains("bash"));
    let check = Some(format!("{} {file}", if is_bash { "bash" } else { "sh" }));
    Some(Recipe { name: "a test script", check, ..Recipe::default() })
}
