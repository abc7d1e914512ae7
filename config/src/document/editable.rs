//! Editing a file's text while keeping its encoding and its line ends.

use std::ops::Range;

use super::Source;

const BYTE_ORDER_MARK: char = '\u{feff}';

type Encode = fn(u16) -> [u8; 2];

pub(crate) struct Editable {
    /// As a [`Source`] has it.
    pub(crate) text: String,
    /// With its byte-order mark and its own line ends.
    raw: String,
    /// How a unit is written, if the file is UTF-16.
    wide: Option<Encode>,
}

impl Editable {
    /// `None` if the bytes are not text.
    pub(crate) fn new(bytes: &[u8]) -> Option<Self> {
        let text = Source::read(String::new(), bytes).ok()?.text;
        let decode = |unit: fn([u8; 2]) -> u16| {
            let (pairs, rest) = bytes.as_chunks();
            let units: Vec<_> = pairs.iter().copied().map(unit).collect();
            String::from_utf16(&units).ok().filter(|_| rest.is_empty())
        };
        let (raw, wide): (_, Option<Encode>) = match bytes {
            [0xff, 0xfe, ..] => (decode(u16::from_le_bytes)?, Some(u16::to_le_bytes)),
            [0xfe, 0xff, ..] => (decode(u16::from_be_bytes)?, Some(u16::to_be_bytes)),
            _ => (str::from_utf8(bytes).ok()?.to_owned(), None),
        };
        Some(Self { text, raw, wide })
    }

    /// The file's bytes, with each of these spans of `text` replaced. The spans do not overlap.
    pub(crate) fn edited(&self, mut edits: Vec<(Range<usize>, String)>) -> Vec<u8> {
        edits.retain(|(span, new)| self.text[span.clone()] != *new);
        edits.sort_by_cached_key(|(span, _)| (span.start, span.end));
        let marks = |text: &str| text.len() - text.trim_start_matches(BYTE_ORDER_MARK).len();
        let (mut in_text, mut in_raw) = (0, marks(&self.raw) - marks(&self.text));
        let mut locate = |offset: usize| {
            while in_text < offset {
                in_raw += if self.raw.as_bytes()[in_raw..].starts_with(b"\r\n") { 2 } else { 1 };
                in_text += 1;
            }
            in_raw
        };
        let (mut edited, mut copied) = (String::with_capacity(self.raw.len()), 0);
        for (span, new) in edits {
            edited.extend([&self.raw[copied..locate(span.start)], &new]);
            copied = locate(span.end);
        }
        edited.push_str(&self.raw[copied..]);
        match self.wide {
            Some(unit) => edited.encode_utf16().flat_map(unit).collect(),
            None => edited.into_bytes(),
        }
    }
}
