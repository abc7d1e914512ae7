//! Telling which new files are secrets.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use deepcode_secrets::is_secret_name;

use crate::RepoPath;

/// How much of a file is searched for a key.
pub(crate) const SCANNED: usize = 256 << 10;

/// Whether `file`, which the repository knows as `path`, holds secrets.
pub(crate) fn is_secret_file(path: &RepoPath, file: &Path) -> bool {
    let mut start = Vec::new();
    // A file that cannot be read is reported when git tries to.
    File::open(file).and_then(|it| it.take(SCANNED as u64).read_to_end(&mut start)).ok();
    is_secret(path, &start)
}

/// Whether a file, of which `start` is the beginning, holds secrets.
pub(crate) fn is_secret(path: &RepoPath, start: &[u8]) -> bool {
    is_secret_name(&String::from_utf8_lossy(path.file_name()))
        || has_private_key(&String::from_utf8_lossy(start))
}

/// A file that starts as a key is one. Elsewhere a header counts only with a key's body after it,
/// so that code and docs may mention it.
fn has_private_key(text: &str) -> bool {
    text.match_indices("-----BEGIN ").any(|(at, opening)| {
        let rest = &text[at + opening.len()..];
        let Some((label, body)) = rest.split_once("-----") else { return false };
        let body = body.split("-----").next().unwrap_or_default();
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        (label.ends_with("PRIVATE KEY") || label.ends_with("PRIVATE KEY BLOCK"))
            && (text[..at].trim_start().is_empty()
                || body.split(|c| !is_base64(c)).any(|run| run.len() >= 60))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(path: &str, text: &str) -> bool {
        is_secret(&RepoPath::new(path), text.as_bytes())
    }

    #[test]
    fn environment_files_are_secret_and_their_templates_are_not() {
        for path in [
            ".env",
            "api/.env.local",
            "prod.env",
            ".ENV.production",
            "a/id_rsa",
            "x.p12",
            ".env-prod",
            ".env_local",
            ".env~",
            ".pypirc",
            ".credentials.json",
        ] {
            assert!(secret(path, ""), "{path}");
        }
        for path in [
            ".env.example",
            ".env.local.sample",
            "example.env",
            ".envrc",
            ".env-example",
            "id_rsa.pub",
        ] {
            assert!(!secret(path, ""), "{path}");
        }
    }

    #[test]
    fn a_key_is_secret_under_any_name_and_a_mention_is_not() {
        let (header, body) = ("-----BEGIN RSA PRIVATE KEY-----", "A".repeat(64));
        assert!(secret("deploy", &format!("{header}\nabc\n")));
        assert!(secret("account.json", &format!("{{\"key\": \"{header}\\n{body}\\n\"}}")));
        assert!(!secret("parse.rs", &format!("const HEADER: &str = \"{header}\";")));
        assert!(!secret("ca.pem", &format!("-----BEGIN CERTIFICATE-----\n{body}\n")));
    }
}
