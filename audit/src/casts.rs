//! TypeScript's `<T>value`, which the grammar for TSX takes for a tag. A grammar of its own would add 1.4 MB.

use std::sync::LazyLock;

use regex::Regex;

const LONGEST_TYPE: usize = 500;

/// A `<` where an expression starts, so that it compares nothing.
static OPENING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)(?:^|[-+*(\[{,=:?!&|;]|=>|\.\.\.|\b(?:return|await|async|yield|throw|typeof|of|in|void|delete|default))\s*<[\w{\[(]")
        .expect("a valid pattern")
});

/// `text` with spaces in place of such types, so that all else stays where it is.
pub(crate) fn blanked(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for opening in OPENING.find_iter(text) {
        let mut start = opening.start() + opening.as_str().rfind('<').unwrap_or(0);
        // One cast may follow another.
        while let Some(end) = end_of_type(&bytes, start) {
            bytes[start..end]
                .iter_mut()
                .filter(|byte| **byte != b'\n')
                .for_each(|byte| *byte = b' ');
            start = end + bytes[end..].iter().take_while(|byte| **byte == b' ').count();
        }
    }
    bytes
}

fn end_of_type(bytes: &[u8], start: usize) -> Option<usize> {
    bytes.get(start).filter(|byte| **byte == b'<')?;
    // What began within a string must not take its end away.
    let (mut depth, mut quotes) = (0, 0);
    let end = (start..bytes.len()).take(LONGEST_TYPE).find(|&at| {
        depth +=
            i32::from(bytes[at] == b'<') - i32::from(bytes[at] == b'>' && bytes[at - 1] != b'=');
        quotes += usize::from(b"'\"`".contains(&bytes[at]));
        depth == 0
    })?;
    (quotes % 2 == 0).then_some(end + 1)
}

#[cfg(test)]
mod tests {
    use crate::syntax::{Language, Source};

    #[test]
    fn typescript_with_casts_and_generic_arrows_is_parsed_whole() {
        let text = "const same = <T>(it: T) => it;\n\
            it('casts', () => { expect(<Map<string, () => void>><any>load('<b>')).toBe(1 < 2); });\n";
        let source = Source::new("a.test.ts", text, Language::JavaScript);
        assert!(!source.tree.unwrap().root_node().has_error());
    }
}
