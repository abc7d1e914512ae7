//! Cutting, quoting and matching text. No cut splits a character.

mod cut;
mod excerpt;
mod front_matter;
mod words;
mod yaml;

pub use cut::{abridge, clip, head, head_chars, shorten, tail, with_last_lines};
pub use excerpt::Excerpt;
pub use front_matter::{FrontMatter, lines_from};
pub use words::{by_likeness, format_duration, list, nearest, shell_word};
pub use yaml::YamlEvents;
