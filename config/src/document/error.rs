//! What is wrong with the input, and where.

use std::fmt;

use deepcode_text::{head_chars, shorten};

/// How much of a long line an excerpt keeps on each side of the fault, in characters.
const CONTEXT: usize = 100;

/// Bad input. `Display` gives `file:line: cause`, with the user's text unescaped.
#[derive(Debug, thiserror::Error)]
pub struct InputError(Box<Details>);

#[derive(Debug)]
struct Details {
    file: Option<String>,
    excerpt: Option<Excerpt>,
    fault: Fault,
}

/// The line at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    /// From 1.
    pub line: usize,
    /// The line, or the part around the fault when it is long.
    pub text: String,
    /// The fault's place in `text`, in characters from 1.
    pub column: usize,
}

impl InputError {
    /// The next step to take.
    pub fn hint(&self) -> Option<&str> {
        self.0.fault.0.hint.as_deref()
    }

    /// `None` if the error has no place in a file, or if that line may hold a secret.
    pub fn excerpt(&self) -> Option<&Excerpt> {
        self.0.excerpt.as_ref().filter(|_| !self.0.fault.0.secret)
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.file, &self.0.excerpt) {
            (Some(file), Some(excerpt)) => write!(f, "{file}:{}: ", excerpt.line)?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, _) => {}
        }
        f.write_str(&self.0.fault.0.cause)
    }
}

/// An error that does not yet know its file.
#[derive(Debug)]
pub struct Fault(Box<Parts>);

#[derive(Debug)]
struct Parts {
    /// A byte offset into the file.
    at: Option<usize>,
    cause: String,
    hint: Option<String>,
    /// The line holds something that must not be shown.
    secret: bool,
}

impl Fault {
    /// `cause` is shown as it is, after the file and line if those become known.
    pub fn new(cause: impl ToString) -> Self {
        Self(Box::new(Parts { at: None, cause: cause.to_string(), hint: None, secret: false }))
    }

    /// Places the fault, unless it has a (more exact) place already.
    pub(crate) fn at(mut self, at: impl Into<Option<usize>>) -> Self {
        self.0.at = self.0.at.or(at.into());
        self
    }

    /// Sets the next step to suggest, replacing any earlier one.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub(crate) fn unplaced(mut self) -> Self {
        self.0.at = None;
        self
    }

    /// Keeps the line at fault out of the message.
    pub(crate) fn unquoted(mut self) -> Self {
        self.0.secret = true;
        self
    }

    /// Names the key or flag whose value is at fault.
    pub(crate) fn under(mut self, key: &str) -> Self {
        self.0.cause = format!("{}: {}", quoted(key), self.0.cause);
        self
    }

    pub(crate) fn place(&self) -> Option<usize> {
        self.0.at
    }

    pub(super) fn in_file(self, file: &str, text: &str) -> InputError {
        let excerpt = self.0.at.map(|at| Excerpt::around(text, at));
        InputError(Box::new(Details { file: Some(file.to_owned()), excerpt, fault: self }))
    }
}

impl From<Fault> for InputError {
    fn from(fault: Fault) -> Self {
        Self(Box::new(Details { file: None, excerpt: None, fault }))
    }
}

impl Excerpt {
    fn around(text: &str, at: usize) -> Self {
        // A fault at the end of the file is shown on the last line that has anything on it.
        let (before, after) =
            text.split_at(text.floor_char_boundary(at.min(text.trim_end().len())));
        let mut shown: Vec<char> =
            before.chars().rev().take_while(|&c| c != '\n').take(CONTEXT).collect();
        shown.reverse();
        let column = shown.len() + 1;
        shown.extend(after.chars().take_while(|&c| c != '\n').take(CONTEXT));
        Self { line: before.matches('\n').count() + 1, text: shown.into_iter().collect(), column }
    }
}

/// The user's text in backticks, cut short when it is long.
pub fn quoted(text: &str) -> String {
    format!("`{}`", shorten(text, head_chars(text, 80).len()))
}
