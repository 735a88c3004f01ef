//! The names of rules. Counts are kept by name, both over a reload and in Redis.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;

use tower_weir_config::{Located, PolicyError, SourceFile};

use super::Table;
use crate::rule::RuleKind;

/// A name for each table. `earlier` is the names and tables of the version being replaced.
///
/// A table with no `name` keeps the name of the earlier unnamed table that is most like it, so that
/// its counts follow it when rules are added or moved. Failing that, it gets its [stem](stem), and
/// a number if that is taken. Redis holds counts under these names, so the numbering must stay.
pub(super) fn assign<T: Table>(
    tables: &[Located<T>],
    earlier: &[(&str, &T)],
    source: &SourceFile,
) -> Result<Vec<String>, PolicyError> {
    let mut lines = HashMap::new();
    for table in tables {
        let Some(name) = table.common().name else { continue };
        if let Some(first) = lines.insert(name, table) {
            let line = source.line(first);
            let problem =
                format!("{name:?} already names the `[[{}]]` on line {line}", T::Guard::TABLE);
            return Err(source.error_in(table, "name", problem));
        }
    }
    let mut names = Names {
        tables,
        earlier,
        given: tables.iter().map(|table| table.common().name.map(str::to_owned)).collect(),
        taken: lines.into_keys().map(str::to_owned).collect(),
    };
    let scope = |table: &T| (table.common().matching, table.key().to_vec());
    names.inherit(scope, |old, new| old == new);
    names.inherit(scope, |_, _| true);
    names.inherit(|table| table.common().matching, |_, _| true);
    names.inherit(stem, |_, _| true);
    Ok(names.number_the_rest())
}

/// The kind and the first path, as in `rate_limit /api`.
fn stem<T: Table>(table: &T) -> String {
    const MAX_PATH_LENGTH: usize = 100;
    let path = table.common().matching.patterns().first().map(|path| format!(" {path}"));
    let is_allowed = |c: &char| matches!(c, ' '..='~') && !"\"\\".contains(*c);
    let path: String =
        path.unwrap_or_default().chars().filter(is_allowed).take(MAX_PATH_LENGTH).collect();
    format!("{}{path}", T::Guard::TABLE)
}

struct Names<'a, T> {
    tables: &'a [Located<T>],
    earlier: &'a [(&'a str, &'a T)],
    /// The name of each table, once it has one.
    given: Vec<Option<String>>,
    taken: HashSet<String>,
}

impl<T: Table> Names<'_, T> {
    /// Gives each table that has no name yet the first free name of an earlier unnamed table that
    /// is in the same `group` and `is_alike`.
    fn inherit<K: Hash + Eq>(&mut self, group: impl Fn(&T) -> K, is_alike: fn(&T, &T) -> bool) {
        let mut free = HashMap::<K, VecDeque<_>>::new();
        for &(name, table) in self.earlier {
            if !self.taken.contains(name) && table.common().name.is_none() {
                free.entry(group(table)).or_default().push_back((name, table));
            }
        }
        let unnamed = self.tables.iter().zip(&mut self.given).filter(|(_, name)| name.is_none());
        for (table, given) in unnamed {
            let Some(candidates) = free.get_mut(&group(table)) else { continue };
            let found = candidates.iter().position(|(_, old)| is_alike(old, table));
            if let Some((name, _)) = found.and_then(|at| candidates.remove(at)) {
                self.taken.insert(name.to_owned());
                *given = Some(name.to_owned());
            }
        }
    }

    fn number_the_rest(mut self) -> Vec<String> {
        let mut last_numbers = HashMap::new();
        let mut next_free = |stem: String| {
            let mut name = stem.clone();
            let number = last_numbers.entry(stem.clone()).or_insert(1);
            while !self.taken.insert(name.clone()) {
                *number += 1;
                name = format!("{stem} {number}");
            }
            name
        };
        let names = self.tables.iter().zip(self.given);
        names.map(|(table, given)| given.unwrap_or_else(|| next_free(stem(&**table)))).collect()
    }
}
