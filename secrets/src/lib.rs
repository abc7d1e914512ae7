//! What a secret looks like: by its text, by the name of its file, and by its variable.

mod files;
mod settings;
mod tokens;
mod variables;

pub use files::{is_secret_name, is_template};
pub use settings::without_logins;
pub use tokens::{mask, tokens};
pub use variables::{index_without_logins, is_secret, is_secret_git_setting, matches};
