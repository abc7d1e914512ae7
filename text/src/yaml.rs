//! The events of a YAML text. The parser is generic, so this way it is compiled only once.

use granit_parser::{Event, Options, Parser, ScanError, Span, StrInput};

/// Comments are left out.
pub struct YamlEvents<'a>(Parser<'a, StrInput<'a>>);

impl<'a> YamlEvents<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut options = Options::default();
        options.set_emit_comments(false);
        Self(Parser::new_from_str_with_options(text, options))
    }
}

impl<'a> Iterator for YamlEvents<'a> {
    type Item = Result<(Event<'a>, Span), ScanError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next_event()
    }
}
