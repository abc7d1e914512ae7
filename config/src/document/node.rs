//! The tree of values, and reading it by type.

use std::collections::HashSet;
use std::rc::Rc;

use super::{Fault, quoted};

/// A value and its byte offset. Clones share their content, which keeps YAML aliases cheap.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) at: usize,
    pub(crate) value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Text(Rc<str>),
    /// A YAML scalar without quotes, whose key decides what `1.10` or `no` means.
    Plain(Rc<str>),
    /// A TOML or JSON number or boolean.
    Literal(Rc<str>),
    List(Rc<[Node]>),
    Table(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) key: Rc<str>,
    pub(crate) at: usize,
    pub(crate) node: Node,
}

impl Value {
    pub(super) fn table(entries: Vec<Entry>) -> Result<Self, Fault> {
        let mut seen = HashSet::new();
        match entries.iter().find(|entry| !seen.insert(&entry.key)) {
            Some(entry) => Err(duplicate_key(&entry.key).at(entry.at)),
            None => Ok(Self::Table(entries.into())),
        }
    }
}

pub(super) fn duplicate_key(key: &str) -> Fault {
    Fault::new(format!("duplicate key {}", quoted(key)))
        .hint("remove one of the two, or start a new task between them")
}

impl Entry {
    /// Reads the value, and names the key in any fault. Null is the same as leaving the key out.
    pub(crate) fn read<T>(
        &self,
        read: impl FnOnce(&Node) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        if let Value::Null = self.node.value {
            return Ok(None);
        }
        read(&self.node).map(Some).map_err(|fault| fault.under(&self.key).at(self.node.at))
    }
}

impl Node {
    pub(crate) fn text(&self) -> Result<&str, Fault> {
        match &self.value {
            Value::Text(text) | Value::Plain(text) if text.contains('\0') => {
                Err(Fault::new("the text holds a NUL character").at(self.at).hint("remove it"))
            }
            Value::Text(text) | Value::Plain(text) => Ok(text),
            Value::Literal(_) => Err(self.mismatch("text").hint("put it in quotes")),
            _ => Err(self.mismatch("text").hint("write one string, in quotes")),
        }
    }

    /// A number, duration or boolean as it was written, quoted or not.
    pub(crate) fn scalar(&self, expected: &str) -> Result<&str, Fault> {
        match &self.value {
            Value::Text(text) | Value::Plain(text) | Value::Literal(text) => Ok(text.trim()),
            _ => Err(self.mismatch(expected).hint("give one value")),
        }
    }

    /// Reads each item of a list. Anything else is a list of one.
    pub(crate) fn list<T>(
        &self,
        read: impl Fn(&Node) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        self.items().iter().map(|item| read(item).map_err(|fault| fault.at(item.at))).collect()
    }

    pub(crate) fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn entries(&self, expected: &str) -> Result<&[Entry], Fault> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(self.mismatch(expected)),
        }
    }

    /// The value of a table's key, unless that is null.
    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        let Value::Table(entries) = &self.value else { return None };
        let node = &entries.iter().find(|entry| &*entry.key == key)?.node;
        Some(node).filter(|node| !matches!(node.value, Value::Null))
    }

    /// The value as JSON, for one whose keys are not ours.
    pub(crate) fn to_json(&self) -> serde_json::Value {
        use serde_json::Value as Json;
        match &self.value {
            Value::Null => Json::Null,
            Value::Text(text) => Json::from(&**text),
            Value::Plain(text) | Value::Literal(text) => match serde_json::from_str(text) {
                Ok(value @ (Json::Bool(_) | Json::Number(_))) => value,
                _ => Json::from(&**text),
            },
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Table(entries) => {
                entries.iter().map(|entry| (&*entry.key, entry.node.to_json())).collect()
            }
        }
    }

    pub(crate) fn mismatch(&self, expected: &str) -> Fault {
        let found = match &self.value {
            Value::Null => "nothing".into(),
            Value::Text(text) | Value::Plain(text) => format!("the text {}", quoted(text)),
            Value::Literal(text) => quoted(text),
            Value::List(_) => "a list".into(),
            Value::Table(_) => "a table of keys".into(),
        };
        Fault::new(format!("expected {expected}, found {found}")).at(self.at)
    }
}
