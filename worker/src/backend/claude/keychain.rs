//! Reading Claude Code's login from the macOS keychain, which the sandbox closes.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;

pub(super) const SECURITY: &str = "/usr/bin/security";
/// A locked keychain asks for its password, and nobody may be there.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) enum Item {
    /// What `.credentials.json` holds on Linux.
    Tokens,
    /// The key of a Console account.
    ApiKey,
}

/// `storage` is the folder that names the login, and is empty for the usual one.
pub(super) async fn read(
    security: &Path,
    item: Item,
    account: &OsStr,
    storage: &OsStr,
) -> Option<String> {
    let mut command = tokio::process::Command::new(security);
    command.args(["find-generic-password", "-w", "-s", &service(item, storage), "-a"]).arg(account);
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TIMEOUT, running).await.ok()?.ok()?;
    let text = str::from_utf8(&output.stdout).ok()?.trim();
    // It prints a secret that is not ASCII in hexadecimal.
    output.status.success().then(|| from_hex(text).unwrap_or_else(|| text.to_owned()))
}

fn service(item: Item, storage: &OsStr) -> String {
    let mut name = match item {
        Item::Tokens => "Claude Code-credentials".to_owned(),
        Item::ApiKey => "Claude Code".to_owned(),
    };
    if !storage.is_empty() {
        let hash = Sha256::digest(storage.to_string_lossy().nfc().collect::<String>());
        name.push('-');
        name.extend(hash[..4].iter().map(|byte| format!("{byte:02x}")));
    }
    name
}

fn from_hex(text: &str) -> Option<String> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    String::from_utf8((0..text.len()).step_by(2).map(byte).collect::<Option<_>>()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_item_is_found_by_its_account_and_folder() {
        let folder = tempfile::tempdir().unwrap();
        let security = folder.path().join("security");
        let script = r#"#!/bin/sh
            case "$*" in
            'find-generic-password -w -s Claude Code-credentials -a me') echo '{"a":1}' ;;
            'find-generic-password -w -s Claude Code-credentials-e6899f85 -a me') echo 22c3a922 ;;
            'find-generic-password -w -s Claude Code -a me') echo dummy-key ;;
            *) echo 'not found'; exit 44 ;;
            esac"#;
        // Written by a child, since a file that this process has open for writing cannot be run.
        let mut write = std::process::Command::new("/bin/sh");
        write.args(["-c", r#"echo "$1" >"$0"; chmod +x "$0""#]).arg(&security).arg(script);
        assert!(write.status().unwrap().success());

        let find = async |item, account: &str, storage: &str| {
            read(&security, item, account.as_ref(), storage.as_ref()).await
        };
        assert_eq!(find(Item::Tokens, "me", "").await.unwrap(), r#"{"a":1}"#);
        assert_eq!(find(Item::Tokens, "me", "/e\u{301}").await.unwrap(), "\"é\"");
        assert_eq!(find(Item::ApiKey, "me", "").await.unwrap(), "dummy-key");
        assert_eq!(find(Item::Tokens, "you", "").await, None);
    }
}
