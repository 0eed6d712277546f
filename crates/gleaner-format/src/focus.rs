//! Lets a command that names a few tables leave the rest of a large store unread.

use std::sync::atomic::{AtomicBool, Ordering};

use gleaner_store::Key;
use parking_lot::Mutex;

use crate::name::composed;

/// Up to this many others are read anyway, so that a small store is never opened twice.
const FEW_OTHERS: usize = 16;

/// The names that a store's first discovery looks for. The default leaves nothing out.
///
/// It only guesses which folders and records those concern, and what it leaves out may borrow from
/// them. So once it [is narrow](Self::is_narrow), a pass may only find that it has nothing to do.
/// For anything more, the store is opened again without a focus.
#[derive(Default)]
pub struct Focus {
    names: Mutex<Vec<String>>,
    is_narrow: AtomicBool,
}

impl Focus {
    pub fn on(names: Vec<String>) -> Self {
        Self { names: Mutex::new(names), ..Self::default() }
    }

    /// Drops those `subfolders` of `folder` that no name leads through.
    pub fn narrow_folders(&self, folder: &Key, subfolders: &mut Vec<Key>) {
        self.narrow_by(subfolders, |below, name| {
            // A Paimon table `db.t` can lie under any folder, even while another format has a `db.t`.
            // Only a database is taken to hold nothing but its tables.
            let may_be_anywhere = name.contains('.') && !name.contains('@');
            let is_in_a_database = *folder != Key::root()
                && (folder.name().ends_with(".db") || is_part_of(name, folder.name()));
            let may_hold_any = !is_in_a_database && !below.name().ends_with(".db");
            is_part_of(name, below.name()) || (may_be_anywhere && may_hold_any)
        });
    }

    /// Drops the tables whose last names are in no name that is looked for.
    pub fn narrow_tables<T>(&self, tables: &mut Vec<T>, last_name: impl Fn(&T) -> &str) {
        self.narrow_by(tables, |table, name| is_part_of(name, last_name(table)));
    }

    /// Drops each item that `concerns` none of the names, if there are many such.
    pub fn narrow_by<T>(&self, items: &mut Vec<T>, concerns: impl Fn(&T, &str) -> bool) {
        let names = self.names.lock();
        let is_wanted = |item: &T| names.is_empty() || names.iter().any(|it| concerns(item, it));
        if items.iter().filter(|item| !is_wanted(item)).count() > FEW_OTHERS {
            items.retain(is_wanted);
            self.is_narrow.store(true, Ordering::Relaxed);
        }
    }

    /// From here on nothing more is left out, so a store cannot turn narrow under a removal.
    pub fn end(&self) {
        self.names.lock().clear();
    }

    /// Whether anything has been left out.
    pub fn is_narrow(&self) -> bool {
        self.is_narrow.load(Ordering::Relaxed)
    }
}

/// A name leaves out the ending of a folder such as `db.db` or `t.lance`.
fn is_part_of(name: &str, part: &str) -> bool {
    composed(name).contains(&*composed(part.split('.').next().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn narrowed(focus: &Focus, others: usize) -> usize {
        let mut folders: Vec<_> = (0..others).map(|number| format!("u{number}")).collect();
        folders.extend(["db.db".into(), "t.lance".into()]);
        focus.narrow_tables(&mut folders, String::as_str);
        folders.len()
    }

    #[test]
    fn only_many_others_are_left_out() {
        let focus = Focus::on(vec!["db.t".into()]);
        assert_eq!((narrowed(&focus, 16), focus.is_narrow()), (18, false));
        assert_eq!((narrowed(&focus, 17), focus.is_narrow()), (2, true));
    }

    #[test]
    fn nothing_is_left_out_after_the_end() {
        let focus = Focus::on(vec!["db.t".into()]);
        focus.end();
        assert_eq!((narrowed(&focus, 100), focus.is_narrow()), (102, false));
    }
}
