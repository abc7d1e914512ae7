//! What a secret looks like: by the name of its file, and by the name or value of its variable.

mod files;
mod variables;

pub use files::{is_secret_name, is_template};
pub use variables::{is_secret, is_secret_git_setting, matches};
