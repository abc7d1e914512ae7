//! Makes a release build that is for this machine over 1 MB smaller, with what its linker can do.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// A program that is linked with the first needs glibc 2.36. GNU's linker lacks the second.
const OPTIONS: [&str; 2] = ["-Wl,-z,pack-relative-relocs", "-Wl,--icf=all"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for option in OPTIONS {
        if is_release_for_this_machine() && program_runs_with(option) == Some(true) {
            println!("cargo::rustc-link-arg-bins={option}");
        }
    }
}

fn is_release_for_this_machine() -> bool {
    let var = |name| env::var(name).unwrap_or_default();
    var("PROFILE") == "release"
        && var("TARGET").ends_with("-linux-gnu")
        && var("TARGET") == var("HOST")
        // Another linker, or flags for it, may be there to build for an older glibc.
        && var("RUSTC_LINKER").is_empty()
        && !var("CARGO_ENCODED_RUSTFLAGS").contains("link")
}

/// Tries both the linker and the loader.
fn program_runs_with(option: &str) -> Option<bool> {
    let program = PathBuf::from(env::var_os("OUT_DIR")?).join("trial");
    let source = program.with_extension("rs");
    fs::write(&source, "fn main() {}").ok()?;
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.arg(source).arg(format!("-Clink-arg={option}")).arg("-o").arg(&program);
    let succeeds = |mut command: Command| command.output().is_ok_and(|it| it.status.success());
    Some(succeeds(rustc) && succeeds(Command::new(program)))
}
