//! YAML to a tree, from the parser's events, so that scalars keep their text and aliases have a budget.

use std::collections::{HashMap, HashSet};

use deepcode_text::YamlEvents;
use granit_parser::{Event, Marker, ScalarStyle, Span};

use super::{Entry, Fault, MAX_BYTES, Node, Value, within_depth, within_values};

const QUOTE: &str = "put text in quotes if it holds `: ` or ` #`, or starts with punctuation";

pub(super) fn parse(text: &str, start: usize) -> Result<Node, Fault> {
    let events = YamlEvents::new(text);
    let mut reader =
        Reader { text, start, events, anchors: HashMap::new(), expanded: 0, deepest: 0, values: 0 };
    let mut root = Node { at: start, value: Value::Null };
    loop {
        match reader.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(root),
            (event, span) if event.is_node() => match (&root.value, reader.node(event, span, 0)?) {
                (_, Node { value: Value::Null, .. }) => {}
                (Value::Null, document) => root = document,
                (_, document) => {
                    let fault = Fault::new("a second YAML document starts here").at(document.at);
                    return Err(
                        fault.hint("remove the `---` above, and list all tasks under one `tasks`")
                    );
                }
            },
            _ => {}
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    start: usize,
    events: YamlEvents<'a>,
    anchors: HashMap<usize, Anchored>,
    /// How many bytes the aliases so far stand for.
    expanded: usize,
    /// The greatest depth reached within the node being read, counting what its aliases stand for.
    deepest: usize,
    values: usize,
}

struct Anchored {
    value: Value,
    bytes: usize,
    height: usize,
}

impl<'a> Reader<'a> {
    fn offset(&self, marker: &Marker) -> usize {
        self.start + marker.byte_offset().unwrap_or(marker.index())
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Fault> {
        match self.events.next() {
            Some(Ok(event)) => Ok(event),
            Some(Err(error)) => Err(Fault::new(format!("invalid YAML: {}", error.info()))
                .at(self.offset(error.marker()))
                .hint(format!("indent with spaces, and {QUOTE}"))),
            None => {
                Err(Fault::new("invalid YAML: it ends too early").at(self.start + self.text.len()))
            }
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, Fault> {
        let at = self.offset(&span.start);
        self.values += 1;
        within_depth(depth, at).and(within_values(self.values))?;
        // Unquoted, `! grep x` would lose its `!`, and with it its meaning.
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            let at = span.tag_start().map_or(at, |marker| self.offset(&marker));
            return Err(Fault::new("YAML reads a leading `!` as a tag")
                .at(at)
                .hint("put the text in quotes"));
        }
        let anchor = event.anchor_id();
        let (expanded, deepest) = (self.expanded, std::mem::replace(&mut self.deepest, depth));
        let (value, end) = match event {
            Event::Scalar { value, style, .. } => (self.scalar(&value, style, span)?, span),
            Event::Alias { anchor_id, .. } => (self.alias(anchor_id, depth, at)?, span),
            Event::SequenceStart { .. } => self.list(depth)?,
            Event::MappingStart { .. } => self.table(depth)?,
            _ => return Err(Fault::new("invalid YAML: a value is missing").at(at)),
        };
        if let Some(anchor) = anchor {
            let bytes = self.offset(&end.end).saturating_sub(at) + self.expanded - expanded;
            let height = self.deepest - depth;
            self.anchors.insert(anchor, Anchored { value: value.clone(), bytes, height });
        }
        self.deepest = self.deepest.max(deepest);
        Ok(Node { at, value })
    }

    fn scalar(&self, text: &str, style: ScalarStyle, span: Span) -> Result<Value, Fault> {
        if !matches!(style, ScalarStyle::Plain { .. }) {
            return Ok(Value::Text(text.into()));
        }
        if matches!(text, "" | "~" | "null" | "Null" | "NULL") {
            return Ok(Value::Null);
        }
        // `prompt: fix issue #12` would silently lose the part that matters.
        let end = self.offset(&span.end);
        let after = self.text.get(end - self.start..).unwrap_or_default();
        let comment = after.strip_prefix(" #").unwrap_or_default();
        if comment.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(Fault::new("YAML reads ` #` and the rest of the line as a comment")
                .at(end + 1)
                .hint("put the text in quotes or, if it is a comment, a space after the `#`"));
        }
        Ok(Value::Plain(text.into()))
    }

    fn alias(&mut self, anchor: usize, depth: usize, at: usize) -> Result<Value, Fault> {
        let Some(anchored) = self.anchors.get(&anchor) else {
            return Err(Fault::new("this alias is inside the value that it stands for")
                .at(at)
                .hint("remove it"));
        };
        self.expanded += anchored.bytes;
        if self.text.len() + self.expanded > MAX_BYTES {
            let fault = Fault::new("aliases expand the plan to more than 16 MB");
            return Err(fault.at(at).hint("use fewer aliases, or split the plan"));
        }
        self.deepest = depth + anchored.height;
        within_depth(self.deepest, at)?;
        Ok(anchored.value.clone())
    }

    fn list(&mut self, depth: usize) -> Result<(Value, Span), Fault> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, end) => return Ok((Value::List(items.into()), end)),
                (event, span) => items.push(self.node(event, span, depth + 1)?),
            }
        }
    }

    fn table(&mut self, depth: usize) -> Result<(Value, Span), Fault> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        let end = loop {
            let key = match self.next()? {
                (Event::MappingEnd { .. }, end) => break end,
                (event, span) => self.node(event, span, depth + 1)?,
            };
            let (Value::Text(name) | Value::Plain(name)) = &key.value else {
                return Err(key.mismatch("a key").hint(QUOTE));
            };
            let (event, span) = self.next()?;
            let node = self.node(event, span, depth + 1)?;
            if &**name == "<<" {
                for table in node.items() {
                    merged.extend_from_slice(table.entries("a table to merge")?);
                }
            } else {
                entries.push(Entry { key: name.clone(), at: key.at, node });
            }
        };
        if !merged.is_empty() {
            let mut taken: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
            entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
        }
        Ok((Value::table(entries)?, end))
    }
}
