//! The names of the files that are kept out of commits and away from models.

const NAMES: &[&str] = &[
    ".credentials.json",
    ".git-credentials",
    ".netrc",
    ".pgpass",
    ".pypirc",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
];
const KEY_STORES: &[&str] = &[".jks", ".keystore", ".p12", ".pfx", ".ppk"];
const TEMPLATES: &[&str] =
    &["default", "defaults", "dist", "example", "sample", "schema", "template", "tmpl", "tpl"];

/// Whether a file of this name holds secrets, whatever folder it is in.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_environment = name.ends_with(".env")
        || [".env.", ".env-", ".env_", ".env~"].iter().any(|start| name.starts_with(start));
    is_environment && !is_template(&name)
        || NAMES.contains(&name.as_str())
        || KEY_STORES.iter().any(|ending| name.ends_with(ending))
}

/// Whether a name in lower case marks a file as one without values.
pub fn is_template(name: &str) -> bool {
    name.split(['.', '-', '_']).any(|word| TEMPLATES.contains(&word))
}
