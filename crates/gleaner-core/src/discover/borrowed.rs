//! What other tables use of one table, and the one rule for a borrower that cannot be read. No I/O.

use std::collections::BTreeSet;

use gleaner_format::{Borrower, Borrowers, Doubt, Gap, TableInfo};
use gleaner_store::Key;

use super::survey::Findings;

const MAX_GAPS_REPORTED: usize = 5;

#[derive(Default)]
pub(crate) struct Borrowed {
    /// They need not be there.
    pub(crate) files: BTreeSet<Key>,
    /// Any file whose name ends with one of these is in use too.
    pub(crate) endings: BTreeSet<&'static str>,
    /// The table's folders, or folders inside them, that others write to.
    write_paths: BTreeSet<Key>,
    /// Why no orphan at all may go.
    pub(crate) doubt: Option<Doubt>,
    /// The widest that any borrower has.
    gap: Option<Gap>,
    has_passing_gap: bool,
    has_unread_view: bool,
    pub(crate) notes: BTreeSet<String>,
}

impl Borrowed {
    /// `folders` are all that hold objects of `table`.
    pub(super) fn of(table: &TableInfo, folders: &[Key], findings: Findings<'_>) -> Self {
        let Findings { borrowers, mut gaps, has_passing_gap } = findings;
        let mut borrowed = Self { has_passing_gap, ..Self::default() };
        for borrower in borrowers.into_iter().filter(|it| it.description != table.description) {
            borrowed.add(borrower, folders);
            // Another format's view of the table's own files would name most of them.
            let overlaps = |own: &Key| folders.iter().any(|folder| own.is_within(folder));
            let is_a_view = borrower.format != table.format && borrower.folder.iter().any(overlaps);
            let as_a_view = borrower.gap_as_a_view.as_ref().filter(|_| is_a_view);
            borrowed.has_unread_view |=
                as_a_view.is_some() || (is_a_view && !borrower.gaps.is_empty());
            gaps.extend(as_a_view.map(|why| (Gap::Imports, why.clone())));
            let widened = |gap| if is_a_view { Gap::Imports } else { gap };
            gaps.extend(borrower.gaps.iter().map(|(gap, why)| (widened(*gap), why.clone())));
        }
        gaps.sort_by(|a, b| b.cmp(a));
        borrowed.gap = gaps.first().map(|(gap, _)| *gap);
        borrowed.notes.extend(gaps.iter().take(MAX_GAPS_REPORTED).map(|(gap, why)| match gap {
            Gap::Damaged => format!("{why}, so only files that it was seen to import stay for it"),
            Gap::Writes => format!("{why}, so orphans stay in case it has written them"),
            Gap::Imports => {
                format!("{why}, so data files and orphans stay in case it has imported them")
            }
        }));
        borrowed
    }

    fn add(&mut self, borrower: &Borrower, folders: &[Key]) {
        let Borrower { description, files, write_paths, endings, .. } = borrower;
        for folder in folders {
            let mut inside = files.range(folder.join("")..).take_while(|key| key.is_within(folder));
            if let Some(first) = inside.next() {
                self.files.extend(inside.chain([first]).cloned());
                let note =
                    format!("{description} names files in this table's folders, and they stay");
                self.notes.insert(note);
            }
            for path in write_paths.iter().filter(|path| path.is_within(folder)) {
                self.write_paths.insert(path.clone());
                self.notes.insert(format!("{description} writes to {path}, so orphans there stay"));
            }
        }
        self.endings.extend(*endings);
    }

    /// Why a file of `table` that no borrower is known to reference may not be an orphan.
    pub(crate) fn doubt_about(&self, table: &TableInfo, key: &Key) -> Option<Doubt> {
        if self.write_paths.iter().any(|path| key.is_within(path)) {
            return Some(Doubt::SharedLocation);
        }
        let may_be_theirs = self.gap >= Some(Gap::Writes) && (table.is_data_file)(key);
        self.doubt.or(may_be_theirs.then_some(Doubt::UnreadNeighbour))
    }

    /// Adds this to what the table's own format knows about its borrowers.
    pub(crate) fn widen(&self, table: &TableInfo, known: Borrowers) -> Borrowers {
        // A fault that passes must not cost a file for good, even with no undo period. Nor must a
        // view, which is certain to use some.
        let binds_without_undo =
            self.has_passing_gap || self.has_unread_view || known.need_a_trash();
        match (known, self.gap) {
            (_, None) => known,
            (Borrowers::Unknown { could_borrow, .. }, _) => {
                Borrowers::Unknown { could_borrow, binds_without_undo }
            }
            (_, Some(Gap::Imports)) => {
                Borrowers::Unknown { could_borrow: table.is_data_file, binds_without_undo }
            }
            (_, Some(Gap::Damaged | Gap::Writes)) => Borrowers::SomeUnread,
        }
    }

    /// Whether more is in doubt than was for `earlier`, so that only a new plan can tell what stays.
    pub(crate) fn doubts_more_than(&self, earlier: &Self) -> bool {
        self.gap > earlier.gap.max(Some(Gap::Damaged)) || !self.endings.is_subset(&earlier.endings)
    }
}
