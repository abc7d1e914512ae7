//! Finding what became of each unit: the same one in the new version, wherever it is now.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};

use itertools::Itertools;

use crate::code::CodeChange;
use crate::document::{Document, File};
use crate::outline::{Kind, Unit};
use crate::role::stem;
use crate::syntax::{Bag, Language};

/// A unit, by the position of its file and its position there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct UnitId {
    pub file: usize,
    pub unit: usize,
}

/// A unit with its file.
#[derive(Clone, Copy)]
pub(crate) struct Located<'a> {
    pub id: UnitId,
    pub document: &'a Document,
    pub unit: &'a Unit,
}

impl<'a> Located<'a> {
    pub fn all(
        files: &'a [File],
        side: fn(&File) -> &Option<Document>,
    ) -> impl Iterator<Item = Self> {
        let documents =
            files.iter().enumerate().filter_map(move |(at, it)| Some((at, side(it).as_ref()?)));
        documents.flat_map(|(file, document)| {
            let units = document.units.iter().enumerate();
            units.map(move |(at, unit)| Self { id: UnitId { file, unit: at }, document, unit })
        })
    }

    pub fn groups(self) -> impl Iterator<Item = Self> {
        self.document.groups(self.unit).map(move |unit| Self {
            id: UnitId { unit, ..self.id },
            unit: &self.document.units[unit],
            ..self
        })
    }

    pub fn texts(self) -> impl Iterator<Item = &'a str> {
        // Formatters add and remove these.
        let texts = self.unit.tokens.iter().map(|token| token.text.as_str());
        let is_script = self.document.language == Language::Shell;
        texts.filter(move |text| is_script || ![",", ";"].contains(text))
    }

    /// Its file, and the names of its groups.
    fn place(self) -> (usize, Vec<&'a str>) {
        (self.id.file, self.groups().map(|group| group.unit.name.as_str()).collect())
    }

    /// Only tests are followed from one file to another.
    fn scope(self) -> (Kind, Option<usize>) {
        (self.unit.kind, (self.unit.kind != Kind::Test).then_some(self.id.file))
    }
}

/// The new version of each old unit that has one.
pub(crate) fn pair(files: &[File], code: &CodeChange) -> HashMap<UnitId, UnitId> {
    let mut pairing = Pairing {
        old: Located::all(files, |file| &file.old).collect(),
        new: Located::all(files, |file| &file.new).collect(),
        pairs: HashMap::new(),
    };
    let named = |it: Located| (!it.unit.name.is_empty()).then(|| it.unit.name.clone());
    let content = |it: Located| it.texts().join(" ");
    pairing.by_key(|it| Some((it.place(), it.unit.kind, content(it))));
    pairing.by_key(|it| Some((it.place(), it.unit.kind, named(it)?)));
    pairing.by_key(|it| Some((it.scope(), code.rename(&content(it)))));
    pairing.by_key(|it| {
        let module = it
            .unit
            .tokens
            .iter()
            .rfind(|token| token.is_string() && it.unit.kind == Kind::Import)?;
        Some((it.scope(), code.rename(stem(module.text.trim_matches('"')))))
    });
    // Such a file is one unit, so there is nothing else that it could have become.
    pairing.by_key(|it| {
        (it.document.units.len() == 1 && it.unit.kind != Kind::Test).then_some(it.scope())
    });
    // The tests of code that is gone were removed, however like a new one they look.
    let is_gone = |it: &Located| !code.gone_in(&it.unit.tokens).is_empty();
    pairing.by_likeness(code, is_gone);
    pairing.pairs
}

/// The units that have no partner yet.
struct Pairing<'a> {
    old: Vec<Located<'a>>,
    new: Vec<Located<'a>>,
    pairs: HashMap<UnitId, UnitId>,
}

impl<'a> Pairing<'a> {
    fn by_key<K: Eq + std::hash::Hash>(&mut self, key: impl Fn(Located<'a>) -> Option<K>) {
        let mut waiting: HashMap<K, VecDeque<UnitId>> = HashMap::new();
        for &new in &self.new {
            key(new).into_iter().for_each(|key| waiting.entry(key).or_default().push_back(new.id));
        }
        for &old in &self.old {
            let partner = key(old).and_then(|key| waiting.get_mut(&key)?.pop_front());
            self.pairs.extend(partner.map(|new| (old.id, new)));
        }
        let taken: HashSet<_> = self.pairs.values().collect();
        self.old.retain(|old| !self.pairs.contains_key(&old.id));
        self.new.retain(|new| !taken.contains(&new.id));
    }

    fn by_likeness(&mut self, code: &CodeChange, is_gone: impl Fn(&Located) -> bool) {
        const MOST_PAIRS: usize = 1_000_000;
        if self.old.len() * self.new.len() > MOST_PAIRS {
            return;
        }
        let bags: Vec<_> = self.new.iter().map(|new| Bag::new(new.texts())).collect();
        let mut candidates = Vec::new();
        for old in &self.old {
            let texts: Vec<_> = old.texts().map(|text| code.rename(text)).collect();
            let (own, least) =
                (Bag::new(texts.iter().map(String::as_str)), if is_gone(old) { 90 } else { 55 });
            for (new, bag) in
                self.new.iter().zip(&bags).filter(|(new, _)| new.scope() == old.scope())
            {
                let same_name = !old.unit.name.is_empty() && old.unit.name == new.unit.name;
                let likeness = own.likeness(bag) + if same_name { 25 } else { 0 };
                let score = likeness + usize::from(new.id.file == old.id.file);
                candidates.extend((likeness >= least).then_some((Reverse(score), old.id, new.id)));
            }
        }
        let mut taken = HashSet::new();
        for (_, old, new) in candidates.into_iter().sorted_unstable() {
            if !self.pairs.contains_key(&old) && taken.insert(new) {
                self.pairs.insert(old, new);
            }
        }
    }
}
